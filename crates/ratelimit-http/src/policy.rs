use ratelimit_redis::{ConfigError, internal::config_error};

use crate::{HeaderStyle, Rule, rule::owned};

/// A set of rules, and the settings that they share.
///
/// An array or a vector of rules converts into a policy with the default settings. No method here
/// panics: a mistake is reported by [`Gate::new`](crate::Gate::new). Methods that take a list add
/// to it on each call.
///
/// If anything goes by the client's address, as a rule does by default, say what stands in front of the
/// server, with [`trusted_hops`](Self::trusted_hops) or [`trusted_proxies`](Self::trusted_proxies).
///
/// ```
/// # use ratelimit_http::{Gate, HeaderStyle, Limiter, Policy, Quota, Rule};
/// let policy = Policy::new([Rule::new("api", Quota::per_minute(100))])
///     .headers(HeaderStyle::XRateLimit)
///     .trusted_proxies(["10.0.0.0/8"])
///     .except(["/healthz"]);
/// assert!(Gate::new(Limiter::memory(), policy).is_ok());
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Policy {
    pub(crate) rules: Vec<Rule>,
    pub(crate) headers: Option<HeaderStyle>,

    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) trusted_hops: Option<u8>,
    pub(crate) client_ip_header: Option<String>,
    pub(crate) block: Vec<String>,
    pub(crate) exempt: Vec<String>,
    pub(crate) except: Vec<String>,
    #[cfg(feature = "policy-file")]
    pub(crate) origin: Option<crate::origin::Origin>,
}

impl Policy {
    /// Makes a policy. Its rules' names must differ by more than case.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self {
            rules: rules.into_iter().collect(),
            headers: None,
            trusted_proxies: Vec::new(),
            trusted_hops: None,
            client_ip_header: None,
            block: Vec::new(),
            exempt: Vec::new(),
            except: Vec::new(),
            #[cfg(feature = "policy-file")]
            origin: None,
        }
    }

    /// Adds a rule, as to a policy that came from a file. A reload keeps what code has added.
    pub fn rule(self, rule: Rule) -> Self {
        self.edit(|policy| policy.rules.push(rule.clone()))
    }

    /// Sets which headers tell clients about their limits.
    pub fn headers(self, style: HeaderStyle) -> Self {
        self.edit(|policy| policy.headers = Some(style))
    }

    /// Believes the [forwarding header](Self::client_ip_header) from peers at these addresses or in
    /// these ranges. The client is the rightmost address in it that is not trusted.
    pub fn trusted_proxies(self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let ranges: Vec<_> = owned(ranges).collect();
        self.edit(|policy| policy.trusted_proxies.extend_from_slice(&ranges))
    }

    /// Sets how many addresses your proxies add to the [forwarding header](Self::client_ip_header),
    /// for when their own are not known or the server listens on a Unix socket. With 2, the client is
    /// the second from the right. Most proxies add one; Fly.io's and Google's add two. With 0 there is
    /// no proxy, and the client is the peer.
    ///
    /// Above 0 any peer is believed, so the server must be reachable through those proxies only. Use this
    /// or [`trusted_proxies`](Self::trusted_proxies), not both.
    pub fn trusted_hops(self, hops: u8) -> Self {
        self.edit(|policy| policy.trusted_hops = Some(hops))
    }

    /// Sets the one header in which trusted proxies name the client: `x-forwarded-for` (the
    /// default), `forwarded`, or a CDN's own, such as `cf-connecting-ip`.
    pub fn client_ip_header(self, name: impl AsRef<str>) -> Self {
        self.edit(|policy| policy.client_ip_header = Some(name.as_ref().to_owned()))
    }

    /// Answers 403 to clients at these addresses or in these ranges, even if they are
    /// [exempt](Self::exempt), on every route that is not [excepted](Self::except).
    pub fn block(self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let ranges: Vec<_> = owned(ranges).collect();
        self.edit(|policy| policy.block.extend_from_slice(&ranges))
    }

    /// Keeps every rule from clients at these addresses or in these ranges.
    pub fn exempt(self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let ranges: Vec<_> = owned(ranges).collect();
        self.edit(|policy| policy.exempt.extend_from_slice(&ranges))
    }

    /// Keeps every rule from these routes, when they are spelled as written here.
    pub fn except(self, routes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let routes: Vec<_> = owned(routes).collect();
        self.edit(|policy| policy.except.extend_from_slice(&routes))
    }

    /// Whether it says what stands in front of the server. Until it does, no address is known.
    pub(crate) fn states_proxies(&self) -> bool {
        self.trusted_hops.is_some() || !self.trusted_proxies.is_empty()
    }

    /// Fails if it goes by addresses that it cannot know.
    pub(crate) fn check_proxies(&self) -> Result<(), ConfigError> {
        let user = match self.rules.iter().find(|rule| rule.goes_by_address()) {
            _ if self.states_proxies() => return Ok(()),
            Some(rule) => format!("the rule {:?}", rule.name),
            None if !self.block.is_empty() => "`block`".into(),
            None if !self.exempt.is_empty() => "`exempt`".into(),
            None => return Ok(()),
        };
        Err(config_error(format!(
            "{user} goes by the client's address, and behind a proxy all clients would count as one; say what stands in front of the server, with a method of `Policy` or a key under [http]: \
             `trusted_hops = 0` if clients connect directly, `trusted_hops = 1` if a proxy adds one address to x-forwarded-for, \
             or `trusted_proxies = [\"10.0.0.0/8\"]` if you know the proxies' addresses. In code that is `Policy::new(rules).trusted_hops(0)`. docs/clients.md lists the common platforms"
        )))
    }

    /// Makes a change, and notes it as the code's if the policy came from a file.
    fn edit(mut self, change: impl Fn(&mut Self)) -> Self {
        #[cfg(feature = "policy-file")]
        if let Some(origin) = &mut self.origin {
            change(&mut origin.added);
        }
        change(&mut self);
        self
    }

    pub(crate) fn forwarding_header(&self) -> &str {
        self.client_ip_header
            .as_deref()
            .unwrap_or("x-forwarded-for")
    }
}

impl<const N: usize> From<[Rule; N]> for Policy {
    fn from(rules: [Rule; N]) -> Self {
        Self::new(rules)
    }
}

impl From<Vec<Rule>> for Policy {
    fn from(rules: Vec<Rule>) -> Self {
        Self::new(rules)
    }
}
