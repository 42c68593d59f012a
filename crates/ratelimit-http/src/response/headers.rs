//! Writes the rate-limit headers, in each style.

use std::{
    borrow::Cow,
    cmp::{Reverse, min_by_key},
    iter,
    time::{Duration, SystemTime},
};

use ratelimit_redis::{Usage, Verdict};

use super::{ResponseHeaders, concat, openai, whole_seconds};
use crate::policy_header::{HeaderStyle, PolicyHeader};

/// What the headers say of one limit.
pub(super) struct LimitStatus<'a> {
    pub(super) usage: &'a Usage,
    policy_header: &'a PolicyHeader,
    pub(super) remaining: u64,
}

impl<'a> LimitStatus<'a> {
    /// There is none for a limit that has no headers.
    #[inline]
    fn of(usage: &'a Usage) -> Option<Self> {
        // A banned client can spend nothing, whatever its counter holds.
        let remaining = match usage.verdict() {
            Verdict::Banned { .. } => 0,
            _ => usage.remaining(),
        };
        Some(Self {
            usage,
            policy_header: PolicyHeader::of(usage)?,
            remaining,
        })
    }

    /// A violated limit reports its wait, so that it agrees with `Retry-After`.
    pub(super) fn reset(&self) -> Option<Duration> {
        self.usage
            .verdict()
            .retry_after()
            .or(self.usage.reset_after())
    }

    fn cost(&self) -> u64 {
        self.usage.cost().max(1)
    }

    /// The least key is the violated limit with the longest wait, or else the one with room for the
    /// fewest requests like this one.
    fn sort_key(&self) -> impl Ord + use<> {
        let is_allowed = self.usage.verdict().is_allowed();
        let left = is_allowed.then_some(self.remaining / self.cost());
        (left, Reverse(self.reset()))
    }
}

/// Writes the limits that have the style of the first one shown. If it writes just one, it returns
/// that one's cost.
///
/// With no `inner_cost` it overwrites the headers, as for a rejection. Otherwise it adds to those that inner
/// layers wrote. Where those hold one value, it is of a limit under which the request cost `inner_cost`.
#[inline]
pub(crate) fn write_headers(
    usages: &[Usage],
    headers: &mut impl ResponseHeaders,
    inner_cost: Option<u64>,
) -> Option<u64> {
    let mut statuses = usages.iter().filter_map(LimitStatus::of);
    let (first, replace) = (statuses.next()?, inner_cost.is_none());
    let style = first.policy_header.style;
    let others = statuses.filter(move |status| status.policy_header.style == style);
    if style == HeaderStyle::OpenAi {
        iter::once(first)
            .chain(others)
            .for_each(|status| openai::write_status(&status, headers, replace));
        return None;
    }
    if style != HeaderStyle::Draft10 {
        let nearest = others.fold(first, |nearest, status| {
            min_by_key(nearest, status, LimitStatus::sort_key)
        });
        return write_single(&nearest, headers, inner_cost).then(|| nearest.cost());
    }
    // `Draft10` has a member for each limit.
    let (mut policy, mut state) = (
        Cow::Borrowed(&*first.policy_header.policy),
        state_of(&first),
    );
    for status in others {
        policy.to_mut().extend([", ", &status.policy_header.policy]);
        state.extend([", ", &state_of(&status)]);
    }
    headers.put("ratelimit-policy", policy, replace);
    headers.put("ratelimit", state.into(), replace);
    None
}

/// A member of `RateLimit`: `"api";r=40;t=25`.
fn state_of(status: &LimitStatus<'_>) -> String {
    let (mut remaining, mut reset) = (itoa::Buffer::new(), itoa::Buffer::new());
    let (start, remaining) = (
        &status.policy_header.state_start,
        remaining.format(status.remaining),
    );
    match status.reset() {
        Some(wait) => concat(&[start, remaining, ";t=", reset.format(whole_seconds(wait))]),
        None => concat(&[start, remaining]),
    }
}

/// Writes one limit in `Draft6` or `XRateLimit` style, and returns whether it did.
fn write_single(
    status: &LimitStatus<'_>,
    headers: &mut impl ResponseHeaders,
    inner_cost: Option<u64>,
) -> bool {
    let wait = status.reset().unwrap_or_default();
    let ([limit, remaining, reset], reset_value) = match status.policy_header.style {
        HeaderStyle::XRateLimit => (
            [
                "x-ratelimit-limit",
                "x-ratelimit-remaining",
                "x-ratelimit-reset",
            ],
            whole_seconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + wait),
        ),
        _ => (
            ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"],
            whole_seconds(wait),
        ),
    };
    // These headers hold one value, so an inner layer's stay if it refused or has fewer requests left.
    if let Some(inner_cost) = inner_cost
        && let Some(inner) = headers.number(remaining)
    {
        let inner = (inner / inner_cost, Reverse(headers.number(reset)));
        let inner_refused = headers.get("retry-after").is_some();
        if inner_refused || inner <= (status.remaining / status.cost(), Reverse(Some(reset_value)))
        {
            return false;
        }
    }
    headers.set_number(limit, status.usage.limit().quota().capacity());
    headers.set_number(remaining, status.remaining);
    headers.set_number(reset, reset_value);
    if !status.policy_header.policy.is_empty() {
        headers.set("ratelimit-policy", &status.policy_header.policy);
    }
    true
}
