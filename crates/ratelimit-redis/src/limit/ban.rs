use std::{fmt, time::Duration};

use ratelimit_core::{
    ConfigError,
    engine::BanRule,
    internal::{checked_span, config_error, describe_span},
};
use serde::{Deserialize, Serialize};

/// Each refusal that counts is stored until it is too old.
const MAX_REFUSALS: u32 = 1_000;

/// How long a uid is blocked from a [limit](crate::Limit::ban), and what brings that about.
///
/// ```
/// # use ratelimit_redis::Ban;
/// # use std::time::Duration;
/// const HOUR: Duration = Duration::from_secs(3_600);
/// let ban = Ban::lasting(24 * HOUR).after(3, HOUR);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Ban {
    length: Duration,
    after: Option<(u32, Duration)>,
    pub(crate) excuses_unsettled: bool,
}

impl Ban {
    /// A ban of this length, which only [`Limiter::ban`](crate::Limiter::ban) imposes.
    pub fn lasting(length: Duration) -> Self {
        Self {
            length,
            after: None,
            excuses_unsettled: false,
        }
    }

    /// Also bans a uid once it has been refused this often (at most 1,000) in any span of `within`.
    pub fn after(self, refusals: u32, within: Duration) -> Self {
        let after = Some((refusals, within));
        Self { after, ..self }
    }

    /// Does not count a refusal while this process holds a [`Receipt`](crate::Receipt) of the limit
    /// for the uid. Use it if you refund or settle charges: parallel requests can then be refused for
    /// charges that are about to be given back. A rule that refunds by status has it already.
    pub fn excuse_unsettled(self) -> Self {
        Self {
            excuses_unsettled: true,
            ..self
        }
    }

    pub(crate) fn rule(self) -> Result<BanRule, ConfigError> {
        let mut rule = BanRule {
            length: checked_span("ban", self.length)?,
            ..BanRule::default()
        };
        if let Some((refusals, within)) = self.after {
            if !(1..=MAX_REFUSALS).contains(&refusals) {
                return Err(config_error(format!(
                    "a ban after {refusals} refusals is out of range; use from 1 to {MAX_REFUSALS}"
                )));
            }
            rule.refusals = refusals as u16;
            rule.within = checked_span("span for counting refusals", within)?;
        }
        Ok(rule)
    }
}

/// As in `for 1d after 3/1h`, or `for 1d by hand`.
impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for {}", describe_span(self.length))?;
        match self.after {
            Some((refusals, within)) => write!(f, " after {refusals}/{}", describe_span(within)),
            None => f.write_str(" by hand"),
        }
    }
}
