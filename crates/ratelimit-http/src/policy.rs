use std::sync::Arc;

use ratelimit_redis::internal::Settings;

use crate::{HeaderStyle, Rule, policy_file::PolicyFile, rule::owned, settings::PolicySettings};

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
    /// What code has said. It is kept apart so that a reload can keep it.
    pub(crate) code: PolicySettings,
    pub(crate) file: Option<Arc<PolicyFile>>,
}

impl Policy {
    /// Makes a policy. Its rules' names must differ by more than case.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self::from(PolicySettings {
            rules: rules.into_iter().map(|rule| rule.0).collect(),
            ..PolicySettings::default()
        })
    }

    /// Adds a rule, as to a policy that came from a file. A reload keeps what code has added.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.code.rules.push(rule.0);
        self
    }

    /// Sets which headers tell clients about their limits.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.code.headers = Some(style);
        self
    }

    /// Believes the [forwarding header](Self::client_ip_header) from peers at these addresses or in
    /// these ranges. The client is the rightmost address in it that is not trusted.
    pub fn trusted_proxies(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.code.trusted_proxies.extend(owned(ranges));
        self
    }

    /// Sets how many addresses your proxies add to the [forwarding header](Self::client_ip_header),
    /// for when their own are not known or the server listens on a Unix socket. With 2, the client is
    /// the second from the right. Most proxies add one; Fly.io's and Google's add two. With 0 there is
    /// no proxy, and the client is the peer.
    ///
    /// Above 0 any peer is believed, so the server must be reachable through those proxies only. Use this
    /// or [`trusted_proxies`](Self::trusted_proxies), not both.
    pub fn trusted_hops(mut self, hops: u8) -> Self {
        self.code.trusted_hops = Some(hops);
        self
    }

    /// Sets the one header in which trusted proxies name the client: `x-forwarded-for` (the
    /// default), `forwarded`, or a CDN's own, such as `cf-connecting-ip`.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        self.code.client_ip_header = Some(name.as_ref().to_owned());
        self
    }

    /// Answers 403 to clients at these addresses or in these ranges, even if they are
    /// [exempt](Self::exempt), on every route that is not [excepted](Self::except).
    pub fn block(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.code.block.extend(owned(ranges));
        self
    }

    /// Keeps every rule from clients at these addresses or in these ranges.
    pub fn exempt(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.code.exempt.extend(owned(ranges));
        self
    }

    /// Keeps every rule from these routes, when they are spelled as written here.
    pub fn except(mut self, routes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.code.except.extend(owned(routes));
        self
    }

    /// What the file says, joined with what code says.
    #[doc(hidden)]
    pub fn settings(&self) -> PolicySettings {
        let code = self.code.clone();
        let Some(file) = self.file.as_ref().map(|file| file.settings.clone()) else {
            return code;
        };
        PolicySettings {
            rules: [file.rules, code.rules].concat(),
            headers: code.headers.or(file.headers),
            trusted_proxies: [file.trusted_proxies, code.trusted_proxies].concat(),
            trusted_hops: code.trusted_hops.or(file.trusted_hops),
            client_ip_header: code.client_ip_header.or(file.client_ip_header),
            block: [file.block, code.block].concat(),
            exempt: [file.exempt, code.exempt].concat(),
            except: [file.except, code.except].concat(),
        }
    }

    /// Its file's `[store]` table, over a limiter's defaults.
    #[doc(hidden)]
    pub fn store_settings(&self) -> Option<&Settings> {
        Some(&self.file.as_ref()?.store)
    }
}

#[doc(hidden)]
impl From<PolicySettings> for Policy {
    fn from(code: PolicySettings) -> Self {
        Self { code, file: None }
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
