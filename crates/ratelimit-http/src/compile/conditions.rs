//! Checks a rule's `when` and `unless` conditions, and tests requests against them.

use std::collections::BTreeSet;

use super::PolicyError;
use crate::{
    client_ip::{Ranges, parse_range},
    route::Route,
    settings::{Condition, RuleSettings},
    uid::{Context, Source},
};

pub(crate) struct CompiledCondition {
    pub(super) is_unless: bool,
    pub(crate) source: Source,
    pub(super) accepted: Accepted,
}

/// The values for which a condition holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Accepted {
    /// Any that is not empty.
    Any,
    Values(BTreeSet<Vec<u8>>),
    Ranges(Ranges),
}

impl CompiledCondition {
    pub(super) fn all_of(rule: &RuleSettings, routes: &[Route]) -> Result<Vec<Self>, PolicyError> {
        let mut all = Vec::new();
        for (key, list) in [("when", &rule.when), ("unless", &rule.unless)] {
            for condition in list.iter().filter(|one| !one.is_withheld()) {
                let compiled = Self::new(condition, key == "unless", routes);
                all.push(compiled.map_err(|cause| {
                    let name = condition.source.to_string();
                    PolicyError::new(key, format!("the condition on {name:?} {cause}")).at(name)
                })?);
            }
        }
        Ok(all)
    }

    fn new(condition: &Condition, is_unless: bool, routes: &[Route]) -> Result<Self, String> {
        let Some(source) = condition.source.single_source() else {
            return Err("has several sources; write a condition for each".into());
        };
        source
            .validate()
            .map_err(|error| format!("cannot work: {error}"))?;
        match source {
            Source::App | Source::Global => {
                return Err("tests nothing in a request; use another source".into());
            }
            Source::Path(name) if !routes.iter().any(|route| route.has_parameter(name)) => {
                return Err(format!(
                    "needs {{{name}}} in one of the rule's routes; add it"
                ));
            }
            _ => {}
        }
        let accepted = match Accepted::new(source, condition.values.as_deref()) {
            Err(_) if condition.is_secret => {
                return Err("has a value that is empty or does not suit its source; check its variables, whose values are not shown".into());
            }
            accepted => accepted?,
        };
        Ok(Self {
            is_unless,
            source: source.clone(),
            accepted,
        })
    }

    /// Whether the rule may apply to the request.
    ///
    /// A source can come several times, and the handler may believe any one. So one accepted value
    /// meets a `when`, but an `unless` holds only if all are accepted.
    pub(crate) fn allows_rule(&self, context: &Context<'_, '_>) -> bool {
        let (mut any, mut all) = (false, true);
        if let Accepted::Ranges(ranges) = &self.accepted {
            any = context.request.is_from(ranges);
        } else {
            self.source.for_each_value(context, |value| {
                let is_accepted = match &self.accepted {
                    Accepted::Values(values) => values.contains(value),
                    _ => !value.is_empty(),
                };
                any |= is_accepted;
                all &= is_accepted;
            });
        }
        if self.is_unless { !(any && all) } else { any }
    }
}

impl Accepted {
    fn new(source: &Source, values: Option<&[String]>) -> Result<Self, String> {
        match (source, values) {
            (_, Some([])) => Err("has an empty list; list a value, or remove the condition".into()),
            (Source::Ip, None) => Self::ranges(&["0.0.0.0/0", "::/0"]),
            (Source::Ip, Some(ranges)) => Self::ranges(ranges),
            (_, None) => Ok(Self::Any),
            (_, Some(values)) => {
                let values = values.iter().map(|value| checked_value(source, value));
                values.collect::<Result<_, _>>().map(Self::Values)
            }
        }
    }

    fn ranges(texts: &[impl AsRef<str>]) -> Result<Self, String> {
        let ranges = texts.iter().map(|text| parse_range(text.as_ref()));
        match ranges.collect() {
            Ok(ranges) => Ok(Self::Ranges(Ranges::new(ranges))),
            Err(error) => Err(format!("cannot work: {error}")),
        }
    }

    /// Whether it accepts all that `other` does.
    pub(super) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Ranges(own), Self::Any) => own.whole_families().count() == 2,
            (Self::Values(own), Self::Values(other)) => own.is_superset(other),
            (Self::Ranges(own), Self::Ranges(other)) => other.iter().all(|range| own.covers(range)),
            _ => false,
        }
    }
}

fn checked_value(source: &Source, text: &str) -> Result<Vec<u8>, String> {
    let value = source.normalize(text);
    let is_in_host = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let is_host = text.trim().chars().all(is_in_host) && *value != *b"[";
    match source {
        Source::Host if !is_host || value.is_empty() => Err(format!(
            "has {text:?}, which is not a host; list whole names in ASCII, such as \"api.example\", with no scheme, path or wildcard"
        )),
        Source::Route if !text.starts_with('/') && text != "*" => Err(format!(
            "has {text:?}, which is not a template; write it as \"/items/{{id}}\", or use `routes` or `except`"
        )),
        _ if value.is_empty() => {
            Err("has an empty value, which counts as missing; test for presence instead".into())
        }
        _ => Ok(value.into()),
    }
}
