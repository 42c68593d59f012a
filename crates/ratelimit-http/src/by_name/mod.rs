//! A handler's check of rules by name. The middleware notes what it needs of the request, since the
//! handler may no longer have that.

mod check;

use std::sync::Arc;

use ratelimit_redis::{Error, internal::Record};

pub use self::check::RuleCheck;
use crate::{
    Caller, RejectionInfo,
    gate::ActivePolicy,
    uid::{UidBytes, UidFault},
};

/// The rules that one request's handler can name.
pub(crate) struct NamedRules {
    pub(crate) policy: Arc<ActivePolicy>,
    /// Most policies have no tier and no rule by name, and need nothing noted.
    pub(crate) client: Option<Box<Client>>,
}

#[derive(Default)]
pub(crate) struct Client {
    pub(crate) is_exempt: bool,
    pub(crate) caller: Option<Caller>,
    /// The rules by name that cover the request, except those whose uid is the handler's to give.
    pub(crate) found: Vec<Found>,
}

/// What the middleware would have charged a rule.
pub(crate) struct Found {
    pub(crate) position: usize,
    pub(crate) uid: Result<UidBytes, UidFault>,
    /// A free request has none.
    pub(crate) cost: Option<u64>,
}

/// A rule that a handler has named, with what it has said of it.
struct Named<'a> {
    rule: &'a str,
    uid: Option<Vec<u8>>,
    cost: Option<u64>,
}

impl<'a> Named<'a> {
    fn new(rule: &'a str) -> Self {
        let (uid, cost) = (None, None);
        Self { rule, uid, cost }
    }
}

impl NamedRules {
    fn record(&self, named: &[Named<'_>]) -> Result<Record, RejectionInfo> {
        let (policy, client) = (&self.policy, self.client.as_deref());
        let (caller, limiter) = (
            client.and_then(|client| client.caller.as_ref()),
            &policy.limiter,
        );
        let mut record = Record::for_checks(named.len())?;
        for named in named {
            if let Some(found) = self.complete(named)?
                && !client.is_some_and(|client| client.is_exempt)
            {
                let rule = &policy.rules[found.position];
                rule.charge(caller, || found.uid, || found.cost, limiter, &mut record)?;
            }
        }
        record.merge_repeats()?;
        Ok(record)
    }

    /// Fills in what the handler has left out. There is none if the rule does not cover the request.
    fn complete(&self, named: &Named<'_>) -> Result<Option<Found>, RejectionInfo> {
        let name = named.rule;
        let position = self.policy.position(name).ok_or_else(|| {
            Error::invalid(format_args!("the policy has no rule named {name:?}; correct the name, and check together only rules of one policy"))
        })?;
        let rule = &self.policy.rules[position];
        let mut all_found = self.client.iter().flat_map(|client| &client.found);
        let found = all_found.find(|found| found.position == position);
        let uid = match (&named.uid, found) {
            (_, None) if rule.is_by_name && !rule.is_app => return Ok(None),
            (Some(value), _) => Some(rule.uid.supplied(value))
                .filter(|uid| !uid.is_empty())
                .ok_or(UidFault::Missing),
            (None, Some(found)) => found.uid.clone(),
            (None, None) => {
                let remedy = if rule.is_app {
                    ""
                } else {
                    ", or make the rule `by_name`"
                };
                return Err(Error::invalid(format_args!(
                    "a handler's check of {name:?} has no uid; give one with `.uid(..)`{remedy}"
                ))
                .into());
            }
        };
        let cost = named
            .cost
            .or_else(|| found.map_or(Some(rule.costs.fixed()), |found| found.cost));
        Ok(Some(Found {
            position,
            uid,
            cost,
        }))
    }
}
