use crate::{HeaderStyle, Rule, rule::owned};

/// A set of rules, and the settings that they share.
///
/// An array or a vector of rules converts into a policy with the default settings. No method here
/// panics: a mistake is reported by [`Gate::new`](crate::Gate::new). Methods that take a list add
/// to it on each call.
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
    pub(crate) headers: HeaderStyle,
    pub(crate) trusted_proxies: Vec<String>,
    pub(crate) trusted_hops: u8,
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
            headers: HeaderStyle::default(),
            trusted_proxies: Vec::new(),
            trusted_hops: 0,
            client_ip_header: None,
            block: Vec::new(),
            exempt: Vec::new(),
            except: Vec::new(),
            #[cfg(feature = "policy-file")]
            origin: None,
        }
    }

    /// Sets which headers tell clients about their limits.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.headers = style;
        self
    }

    /// Believes the [forwarding header](Self::client_ip_header) from peers at these addresses or in
    /// these ranges. The client is the rightmost address in it that is not trusted.
    pub fn trusted_proxies(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.trusted_proxies.extend(owned(ranges));
        self
    }

    /// Sets how many addresses your proxies add to the [forwarding header](Self::client_ip_header),
    /// for when their own are not known or the server listens on a Unix socket. With 2, the client is
    /// the second from the right. Most proxies add one; Fly.io's and Google's add two.
    ///
    /// Any peer is believed, so the server must be reachable through those proxies only. Use this
    /// or [`trusted_proxies`](Self::trusted_proxies), not both.
    pub fn trusted_hops(mut self, hops: u8) -> Self {
        self.trusted_hops = hops;
        self
    }

    /// Sets the one header in which trusted proxies name the client: `x-forwarded-for` (the
    /// default), `forwarded`, or a CDN's own, such as `cf-connecting-ip`.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        self.client_ip_header = Some(name.as_ref().to_owned());
        self
    }

    /// Answers 403 to clients at these addresses or in these ranges, even if they are
    /// [exempt](Self::exempt), on every route that is not [excepted](Self::except).
    pub fn block(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.block.extend(owned(ranges));
        self
    }

    /// Keeps every rule from clients at these addresses or in these ranges.
    pub fn exempt(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.exempt.extend(owned(ranges));
        self
    }

    /// Keeps every rule from these routes, when they are spelled as written here.
    pub fn except(mut self, routes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.except.extend(owned(routes));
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
