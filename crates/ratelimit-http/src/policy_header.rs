use ratelimit_redis::{Algorithm, Limit, Quota, Usage, internal::Extension};

use crate::response::ResponseSettings;

/// The largest integer that a structured header can hold.
const MAX_INTEGER: u64 = 999_999_999_999_999;

/// Which headers tell a client about its limits. A refusal has `Retry-After` in every style.
///
/// The styles that hold one value report the limit that has the fewest such requests left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeaderStyle {
    /// Revision 10 of the IETF draft, with a member for each rule:
    /// `RateLimit-Policy: "api";q=100;w=60` and `RateLimit: "api";r=40;t=25`.
    #[default]
    Draft10,
    /// Revision 6 of the IETF draft: `RateLimit-Limit`, `RateLimit-Remaining`, `RateLimit-Reset` in
    /// seconds from now, and `RateLimit-Policy: 100;w=60`.
    Draft6,
    /// As GitHub sends them: `X-RateLimit-Limit`, `X-RateLimit-Remaining`, and `X-RateLimit-Reset`
    /// in seconds since the Unix epoch.
    XRateLimit,
    /// As OpenAI sends them, for each rule: `x-ratelimit-limit-RULE`, `x-ratelimit-remaining-RULE`, and
    /// `x-ratelimit-reset-RULE` with the time until the quota is whole, such as `6m0s`. A rejection has
    /// OpenAI's error body. Its clients look for rules named `requests` and `tokens`.
    OpenAi,
    /// No headers.
    None,
}

/// The part of a limit's headers that is the same for every request.
pub(crate) struct PolicyHeader {
    pub(crate) style: HeaderStyle,
    /// Its member of `RateLimit-Policy`. It is empty if the style cannot state it.
    pub(crate) policy: String,
    /// The start of its member of `RateLimit`.
    pub(crate) state_start: String,
}

impl PolicyHeader {
    fn new(limit: &Limit) -> Self {
        let (name, quota) = (limit.name(), limit.quota());
        let style = match ResponseSettings::of(limit) {
            _ if limit.is_shadow() => HeaderStyle::None,
            settings => settings.map(|settings| settings.style).unwrap_or_default(),
        };
        let policy = match (style, whole_window(quota)) {
            (HeaderStyle::Draft10, Some((count, window))) => {
                format!("\"{name}\";q={count};w={window}")
            }
            (HeaderStyle::Draft10, None) if quota.algorithm() == Algorithm::Concurrency => {
                format!("\"{name}\";q={};qu=\"concurrent-requests\"", quota.count())
            }
            (HeaderStyle::Draft10, None) => format!("\"{name}\";q={}", quota.count()),
            (HeaderStyle::Draft6, Some((count, window))) => format!("{count};w={window}"),
            _ => String::new(),
        };
        let state_start = format!("\"{name}\";r=");
        Self {
            style,
            policy,
            state_start,
        }
    }

    /// For the limit as it applied to one uid. An unlimited uid has none.
    #[inline]
    pub(crate) fn of(usage: &Usage) -> Option<&Self> {
        let limit = usage.limit();
        let header: &Self = Extension::derived(limit, || Extension::new(Self::new(limit))).get()?;
        (header.style != HeaderStyle::None && !usage.is_unlimited()).then_some(header)
    }
}

/// The same rate over the shortest window of whole seconds: 10 per 500 ms is 20 per second.
fn whole_window(quota: &Quota) -> Option<(u64, u64)> {
    const SECOND: u64 = 1_000_000;
    let period = u64::try_from(quota.period()?.as_micros()).ok()?;
    // Euclid's algorithm, for the greatest common divisor of the period and a second.
    let (mut divisor, mut rest) = (SECOND, period % SECOND);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    let count = quota.count() * (SECOND / divisor);
    (count <= MAX_INTEGER).then_some((count, period / divisor))
}
