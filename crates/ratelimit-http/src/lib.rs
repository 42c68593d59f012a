//! Rate-limiting rules for HTTP requests, apart from any framework.
//!
//! This crate is a part of `tower-ratelimit-redis` and `actix-ratelimit-redis`, which re-export
//! everything here. Depend on the one for your framework instead.
//!
//! - **Say what is allowed.** A [`Rule`] gives a [`Quota`] to some requests, and counts them by a
//!   [`Uid`]. A [`Policy`] is a set of rules, and a [`Gate`] puts one in force.
//! - **Count.** A [`Limiter`] keeps the counters of each rule's [`Limit`].
//! - **Get an answer.** A check gives a [`Decision`]. A request that is let through has an
//!   [`AdmissionInfo`]. Any other has a [`RejectionInfo`], which may hold a [`Refusal`].

mod admission;
mod admit;
mod by_name;
mod caller;
mod caller_warnings;
mod changes;
mod charges;
mod client_ip;
mod compile;
#[cfg(feature = "policy-file")]
mod file;
mod flaw;
mod gate;
mod guard;
mod host;
mod never_seen;
mod policy;
mod policy_file;
mod policy_header;
mod published;
mod request;
mod response;
mod route;
mod rule;
mod select;
mod settings;
mod snapshots;
mod test_request;
mod uid;
mod usages;
mod view;

pub use admission::AdmissionInfo;
pub use by_name::RuleCheck;
pub use caller::Caller;
pub use gate::Gate;
pub use policy::Policy;
pub use policy_header::HeaderStyle;
pub use ratelimit_redis::*;
pub use request::RequestInfo;
pub use response::{RejectionInfo, RejectionKind};
pub use rule::{IfMissing, Rule};
pub use uid::Uid;

/// Items for the other crates of this workspace. They may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use ratelimit_redis::internal::*;

    pub use crate::{
        admission::missing_admission,
        admit::{Admitting, Deciding, admit},
        client_ip::parse_address,
        compile::{Warning, check_policy},
        guard::ResponseGuard,
        published::{published_policy, shared_settings},
        response::{
            ResponseHeaders, is_grpc_call, status_number, write_grpc, write_problem,
            write_rejection_headers,
        },
        settings::{Condition, PolicySettings, RuleSettings},
        test_request::admit_for_test,
        uid::{NamedUid, is_same_tier},
        usages::usages,
        view::{HeaderValues, RequestView},
    };
}
