//! What a policy says, as it was given. The builders and the file write it, a gate compiles and
//! publishes it, and the command reads it.

#![expect(missing_docs, reason = "most fields are methods of `Rule` or `Policy`")]

use std::{fmt, sync::Arc};

use ratelimit_redis::{
    ConfigError, Quota,
    internal::{LimitOptions, config_error},
};
use serde::{Deserialize, Serialize};

use crate::{
    HeaderStyle, IfMissing, RequestInfo, Uid,
    published::uid_text,
    uid::{NamedUid, Source, UidFormat, UidReader},
};

pub(crate) type RequestFn<T> = Arc<dyn Fn(&RequestInfo<'_>) -> T + Send + Sync>;

/// The settings of a [`Rule`](crate::Rule). A limit of the direct API publishes only the first five.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleSettings {
    pub name: String,
    pub quota: Quota,
    #[serde(with = "uid_text")]
    pub uid: Uid,
    /// An unlimited tier has no quota.
    pub tiers: Vec<(String, Option<Quota>)>,
    pub options: LimitOptions,
    pub routes: Option<Vec<String>>,
    pub except: Vec<String>,
    pub exempt: Vec<String>,
    pub when: Vec<Condition>,
    pub unless: Vec<Condition>,
    #[serde(skip)]
    pub predicates: Vec<RequestFn<bool>>,
    pub cost: u64,
    #[serde(skip)]
    pub cost_with: Option<RequestFn<u64>>,
    pub route_costs: Vec<(String, u64)>,
    pub if_missing: IfMissing,
    pub count_status: Option<Vec<u16>>,
    pub refund_status: Option<Vec<u16>>,
    pub without_headers: bool,
    pub ipv4_prefix: Option<u8>,
    pub ipv6_prefix: Option<u8>,
    pub ignore_case: bool,
    pub by_name: bool,
    /// It was published without a closure or a condition's values. So it names uids and counters
    /// truly, but cannot tell which requests count.
    pub is_partial: bool,
}

/// A `when` or an `unless` of a rule.
#[derive(Clone, Serialize, Deserialize)]
#[expect(missing_debug_implementations, reason = "a value may be a secret")]
pub struct Condition {
    #[serde(with = "uid_text")]
    pub source: Uid,
    /// With none, any value will do.
    pub(crate) values: Option<Vec<String>>,
    /// No value is printed or published, whatever the source, as when one came from a variable.
    pub(crate) is_secret: bool,
}

/// The settings of a [`Policy`](crate::Policy): a file's rules and its `[http]` table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PolicySettings {
    /// They are read back one by one.
    #[serde(skip_deserializing)]
    pub rules: Vec<RuleSettings>,
    #[serde(skip)]
    pub headers: Option<HeaderStyle>,
    pub trusted_proxies: Vec<String>,
    pub trusted_hops: Option<u8>,
    pub client_ip_header: Option<String>,
    pub block: Vec<String>,
    pub exempt: Vec<String>,
    pub except: Vec<String>,
}

impl Default for RuleSettings {
    fn default() -> Self {
        Self {
            name: String::new(),
            quota: Quota::per_day(0),
            uid: Uid::ip(),
            tiers: Vec::new(),
            options: LimitOptions::default(),
            routes: None,
            except: Vec::new(),
            exempt: Vec::new(),
            when: Vec::new(),
            unless: Vec::new(),
            predicates: Vec::new(),
            cost: 1,
            cost_with: None,
            route_costs: Vec::new(),
            if_missing: IfMissing::default(),
            count_status: None,
            refund_status: None,
            without_headers: false,
            ipv4_prefix: None,
            ipv6_prefix: None,
            ignore_case: false,
            by_name: false,
            is_partial: false,
        }
    }
}

impl RuleSettings {
    /// Whether its uid is the same for every client.
    pub fn is_shared(&self) -> bool {
        self.uid.sources().all(Source::is_shared)
    }

    /// Whether the ids of callers may reach Redis as text for this rule.
    pub fn reveals_callers(&self) -> bool {
        self.options.reveal_uids && self.uid.has(&Source::Caller)
    }

    /// Whether a response with this status gets its charge back.
    pub fn refunds(&self, status: u16) -> bool {
        let has_it = |list: &Option<Vec<u16>>| Some(list.as_ref()?.contains(&status));
        has_it(&self.refund_status) == Some(true) || has_it(&self.count_status) == Some(false)
    }

    /// The uid's alternatives in order, each with its sources as a file spells them.
    pub fn uid_sources(&self) -> Vec<Vec<String>> {
        let spell = |sources: &Vec<Source>| sources.iter().map(Source::to_string).collect();
        self.uid.alternatives.iter().map(spell).collect()
    }

    /// For each of those, whether its values look like secrets that the rule does not reveal.
    pub fn hidden_alternatives(&self) -> Vec<bool> {
        let has_secret = |sources: &Vec<Source>| sources.iter().any(Source::looks_secret);
        let is_hidden = |sources| !self.options.reveal_uids && has_secret(sources);
        self.uid.alternatives.iter().map(is_hidden).collect()
    }

    /// Reads a uid as an operator names it. A global rule needs none.
    pub fn parse_uid(&self, text: Option<&str>) -> Result<NamedUid, String> {
        self.uid_reader().parse(&self.name, text)
    }

    pub(crate) fn uid_reader(&self) -> UidReader {
        let format = UidFormat {
            ipv4_prefix: self.ipv4_prefix.unwrap_or(32),
            ipv6_prefix: self.ipv6_prefix.unwrap_or(56),
            ignore_case: self.ignore_case,
        };
        UidReader::new(&self.uid, format)
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(&self.unless)
    }

    /// Whether it needs the client's address.
    pub fn goes_by_address(&self) -> bool {
        let mut uids = self.conditions().map(|one| &one.source).chain([&self.uid]);
        !self.exempt.is_empty() || uids.any(|uid| uid.has(&Source::Ip))
    }
}

impl fmt::Debug for RuleSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuleSettings")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("uid", &self.uid)
            .field("routes", &self.routes)
            .finish_non_exhaustive()
    }
}

impl Condition {
    pub(crate) fn new(source: Uid, values: Option<Vec<String>>) -> Self {
        Self {
            source,
            values,
            is_secret: false,
        }
    }

    /// Whether it was published without its values.
    pub(crate) fn is_withheld(&self) -> bool {
        self.is_secret && self.values.is_none()
    }
}

impl PolicySettings {
    /// Whether it says what stands in front of the server. Until it does, no address is known.
    pub fn sees_addresses(&self) -> bool {
        self.trusted_hops.is_some() || !self.trusted_proxies.is_empty()
    }

    /// Whether it or a rule exempts or blocks any address.
    pub fn has_ranges(&self) -> bool {
        let mut rules = self.rules.iter();
        !self.exempt.is_empty() || !self.block.is_empty() || rules.any(|one| !one.exempt.is_empty())
    }

    /// The header in which proxies name the client, in lower case.
    pub fn forwarding_header(&self) -> String {
        let name = self.client_ip_header.as_deref();
        name.unwrap_or("x-forwarded-for").to_ascii_lowercase()
    }

    /// Fails if it goes by addresses that it cannot know.
    pub(crate) fn check_proxies(&self) -> Result<(), ConfigError> {
        let user = match self.rules.iter().find(|rule| rule.goes_by_address()) {
            _ if self.sees_addresses() => return Ok(()),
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
}
