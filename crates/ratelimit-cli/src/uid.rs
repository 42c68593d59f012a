//! From a uid as an operator knows it to the one that the servers count.

use std::{fmt, net::IpAddr};

use ratelimit_http::{
    Limiter, UidHandle,
    internal::{RuleSummary, UidRef},
};

/// A uid as the limiter gets it.
pub(crate) struct SpelledUid {
    value: Value,
    /// A handle does not tell it.
    pub(crate) source: Option<String>,
    /// The rule reaches this source only when a request has no caller.
    is_anonymous: bool,
    /// The client's address, if the uid was given with one.
    pub(crate) address: Option<IpAddr>,
    /// The caller's id, if the uid was given with one.
    pub(crate) caller: Option<String>,
}

enum Value {
    Text(String),
    Handle(UidHandle),
}

impl SpelledUid {
    pub(crate) fn of_handle(handle: UidHandle) -> Self {
        Self {
            value: Value::Handle(handle),
            source: None,
            is_anonymous: false,
            address: None,
            caller: None,
        }
    }

    /// The tier, if it was `given` or follows from the source.
    pub(crate) fn tier<'a>(&self, given: Option<&'a str>) -> Option<&'a str> {
        given.or(self.is_anonymous.then_some("anonymous"))
    }

    pub(crate) fn handle(&self, limiter: &Limiter) -> UidHandle {
        match &self.value {
            Value::Text(uid) => limiter.handle(uid),
            Value::Handle(handle) => *handle,
        }
    }

    pub(crate) fn is_handle(&self) -> bool {
        matches!(self.value, Value::Handle(_))
    }

    pub(crate) fn as_uid(&self) -> UidRef<'_> {
        match &self.value {
            Value::Text(uid) => UidRef::Bytes(uid.as_bytes()),
            Value::Handle(handle) => UidRef::Handle(*handle),
        }
    }
}

impl fmt::Display for SpelledUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Text(uid) => uid.fmt(f),
            Value::Handle(handle) => handle.fmt(f),
        }
    }
}

/// Whether this looks like a handle that has lost or gained a character, or has a wrong last one.
pub(crate) fn is_nearly_a_handle(text: &str) -> bool {
    let is_digit = |one: char| one.is_ascii_alphanumeric() || matches!(one, '-' | '_');
    let is_near = |rest: &str| {
        (21..=23).contains(&rest.chars().count()) && rest.chars().take(21).all(is_digit)
    };
    text.strip_prefix('@').is_some_and(is_near) && text.parse::<UidHandle>().is_err()
}

/// The rule's uid, such as `caller or ip+route`.
pub(crate) fn describe(rule: &RuleSummary<'_>) -> String {
    labels(rule).join(" or ")
}

pub(crate) fn labels(rule: &RuleSummary<'_>) -> Vec<String> {
    rule.uid.iter().map(|sources| sources.join("+")).collect()
}

pub(crate) fn spell(rule: &RuleSummary<'_>, text: Option<&str>) -> Result<SpelledUid, String> {
    let named = rule.parse_uid(text)?;
    Ok(SpelledUid {
        value: Value::Text(named.uid),
        source: Some(named.source),
        is_anonymous: named.is_anonymous,
        address: named.address,
        caller: named.caller,
    })
}
