//! What processes publish of themselves, and how it is read back. Nothing here does I/O.

mod fields;
mod rule;
mod sketch;
mod status;
mod top;
mod traffic;

pub use self::{
    fields::Fields,
    rule::{RuleStatus, describe_limit, rule_fields},
    status::{FleetStatus, ProcessStatus, has_one_secret, policy_ids},
    top::{RuleTop, TopEntry},
};
pub(crate) use self::{
    status::{HOST_NAME, describe_process, document, policies_of},
    top::TopReader,
    traffic::Traffic,
};
