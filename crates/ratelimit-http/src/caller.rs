use std::{borrow::Cow, fmt};

use ratelimit_redis::Quota;

/// The tier of a request that has no caller.
pub(crate) const ANONYMOUS: &str = "anonymous";

type Name = Cow<'static, str>;

/// The identity that your authentication found.
///
/// Put it in the request's extensions before the rate limiter runs, or return it from the
/// middleware's `caller` closure. Rules read it through [`Uid::caller`](crate::Uid::caller),
/// [`Uid::caller_attribute`](crate::Uid::caller_attribute) and [`Rule::tier`](crate::Rule::tier).
///
/// ```
/// # use ratelimit_http::{Caller, Quota};
/// let caller = Caller::new("alice")
///     .attribute("org", "acme")
///     .tier("pro")
///     .quota("exports", Quota::concurrency(8));
/// assert_eq!(caller.get_attribute("org"), Some("acme"));
/// ```
#[derive(Clone)]
pub struct Caller {
    id: String,
    tier: Option<String>,
    attributes: Vec<(Name, String)>,
    quotas: Vec<(Name, Quota)>,
}

impl Caller {
    /// A caller with this id. An empty id counts as missing.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            tier: None,
            attributes: Vec::new(),
            quotas: Vec::new(),
        }
    }

    /// Sets a named attribute, such as the organisation or the token in use.
    #[must_use]
    pub fn attribute(
        mut self,
        name: impl Into<Cow<'static, str>>,
        value: impl Into<String>,
    ) -> Self {
        self.attributes.push((name.into(), value.into()));
        self
    }

    /// Sets the tier, whose case does not count. A rule that does not list it applies its own quota.
    #[must_use]
    pub fn tier(mut self, tier: impl Into<String>) -> Self {
        self.tier = Some(tier.into());
        self
    }

    /// Gives this caller its own quota under the named rule, in place of its tier's. Give it the
    /// rule's algorithm: another one has a counter of its own, so the usage does not carry over.
    #[must_use]
    pub fn quota(mut self, rule: impl Into<Cow<'static, str>>, quota: Quota) -> Self {
        self.quotas.push((rule.into(), quota));
        self
    }

    /// The id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The value of an [attribute](Self::attribute).
    pub fn get_attribute(&self, name: &str) -> Option<&str> {
        last_set(&self.attributes, name).map(String::as_str)
    }

    /// The [tier](Self::tier), if one was set.
    pub fn get_tier(&self) -> Option<&str> {
        self.tier.as_deref()
    }

    pub(crate) fn effective_tier(&self) -> Option<&str> {
        self.get_tier().or(self.id.is_empty().then_some(ANONYMOUS))
    }

    /// A copy with only what chooses a quota.
    pub(crate) fn without_identity(&self) -> Self {
        Self {
            tier: Some(self.effective_tier().unwrap_or_default().into()),
            quotas: self.quotas.clone(),
            ..Self::new("")
        }
    }

    /// The names of the rules under which it has its own quota.
    pub(crate) fn own_quota_rules(&self) -> impl Iterator<Item = &str> {
        self.quotas.iter().map(|(rule, _)| &**rule)
    }

    pub(crate) fn own_quota(&self, rule: &str) -> Option<&Quota> {
        last_set(&self.quotas, rule)
    }
}

fn last_set<'a, T>(entries: &'a [(Name, T)], name: &str) -> Option<&'a T> {
    let entry = entries.iter().rfind(|(key, _)| key == name);
    entry.map(|(_, value)| value)
}

// The id and the attributes may be API keys.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller")
            .field("tier", &self.tier)
            .finish_non_exhaustive()
    }
}
