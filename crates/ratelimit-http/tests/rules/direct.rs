//! Also a module of the `policy_file` tests and of the end-to-end suite.

use ratelimit_http::Policy;

/// The policy for a server with no proxy, unless it says that there is one.
pub(crate) fn direct(policy: impl Into<Policy>) -> Policy {
    let policy = policy.into();
    if policy.settings().sees_addresses() {
        policy
    } else {
        policy.trusted_hops(0)
    }
}
