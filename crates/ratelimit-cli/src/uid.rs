//! From a uid as an operator knows it to the one that the servers count.

use std::{fmt, sync::Once};

use ratelimit_http::{
    Limiter, UidHandle,
    internal::{Condition, NamedUid, RuleSettings, UidRef},
};

use crate::output;

pub(crate) enum Uid {
    Named(NamedUid),
    Handle(UidHandle),
}

impl Uid {
    pub(crate) fn named(&self) -> Option<&NamedUid> {
        match self {
            Self::Named(named) => Some(named),
            Self::Handle(_) => None,
        }
    }

    /// The tier, if it was `given` or follows from the source.
    pub(crate) fn tier<'a>(&self, given: Option<&'a str>) -> Option<&'a str> {
        let is_anonymous = self.named().is_some_and(|named| named.is_anonymous);
        given.or(is_anonymous.then_some("anonymous"))
    }

    pub(crate) fn handle(&self, limiter: &Limiter) -> UidHandle {
        match self {
            Self::Named(named) => limiter.handle(&named.uid),
            Self::Handle(handle) => *handle,
        }
    }

    pub(crate) fn as_uid(&self) -> UidRef<'_> {
        match self {
            Self::Named(named) => UidRef::Bytes(named.uid.as_bytes()),
            Self::Handle(handle) => UidRef::Handle(*handle),
        }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(named) => named.uid.fmt(f),
            Self::Handle(handle) => handle.fmt(f),
        }
    }
}

/// Reads a handle. It warns of one that has lost or gained a character, or has a wrong last one.
pub(crate) fn as_handle(text: &str, is_literal: bool) -> Option<UidHandle> {
    static WARNING: Once = Once::new();
    let rest = text.strip_prefix('@').filter(|_| !is_literal)?;
    let is_digit = |one: char| one.is_ascii_alphanumeric() || matches!(one, '-' | '_');
    let is_near = (21..=23).contains(&rest.chars().count()) && rest.chars().take(21).all(is_digit);
    let handle = text.parse().ok();
    if handle.is_none() && is_near {
        WARNING.call_once(|| output::warning(
            "the UID is nearly a handle, but is taken as a client's name; copy the @ and all 22 characters that follow it, or pass --literal if it is a name",
        ));
    }
    handle
}

/// The rule's uid, such as `caller or ip+route`.
pub(crate) fn describe(rule: &RuleSettings) -> String {
    rule.uid.to_string()
}

/// Whether one of the rule's alternatives has this label, such as `ip+route`.
pub(crate) fn has_label(rule: &RuleSettings, label: &str) -> bool {
    rule.uid_sources()
        .iter()
        .any(|sources| sources.join("+") == label)
}

/// The source of each condition, as a file spells it.
pub(crate) fn sources(conditions: &[Condition]) -> Vec<String> {
    Vec::from_iter(conditions.iter().map(|one| one.source.to_string()))
}
