use std::sync::{
    OnceLock,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::{never_seen::NeverSeen, view::RequestView};

/// One request with credentials and no caller may just have the wrong credentials.
const REQUESTS_WITH_CREDENTIALS: u32 = 3;
/// Rule names may come from a database, so the number that is remembered and logged has a cap.
const MAX_UNKNOWN_RULES: usize = 16;

/// Warns of callers that do not reach the limiter, or that name rules which it lacks.
#[derive(Default)]
pub(crate) struct CallerWarnings {
    caller: NeverSeen,
    with_credentials: AtomicU32,
    unknown_rules: [OnceLock<String>; MAX_UNKNOWN_RULES],
}

impl CallerWarnings {
    /// Notes a request whose caller a rule has looked for.
    pub(crate) fn caller_needed(&self, request: &dyn RequestView) {
        if !self.caller.is_undecided() {
            return;
        }
        if request.caller().is_some() {
            return self.caller.hit();
        }
        let has_credentials = ["authorization", "x-api-key"]
            .iter()
            .any(|name| !request.headers(name).is_empty());
        let is_decided = if has_credentials {
            let count = self.with_credentials.fetch_add(1, Relaxed) + 1;
            count >= REQUESTS_WITH_CREDENTIALS && self.caller.decide()
        } else {
            self.caller.miss()
        };
        if is_decided {
            tracing::warn!(
                target: "ratelimit_redis",
                "rules go by the caller, but no request has had a Caller so far; if some were signed in, run authentication before the rate limiter (add its layer last) and have it insert a Caller"
            );
        }
    }

    /// Notes a caller's own quota for a rule that the policy does not have.
    pub(crate) fn unknown_rule(&self, rule: &str) {
        let log = || {
            tracing::warn!(
                target: "ratelimit_redis",
                ?rule,
                "a caller has its own quota for a rule that this policy lacks; unless another layer has that rule, correct the name in `Caller::quota`"
            );
            rule.to_owned()
        };
        // A name that no place holds takes the first free one.
        _ = (self.unknown_rules.iter()).any(|place| place.get_or_init(log) == rule);
    }
}
