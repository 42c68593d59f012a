use std::{sync::Arc, time::Duration};

use ratelimit_redis::{Ban, OnOutage, Quota};
use serde::{Deserialize, Serialize};

use crate::{
    RequestInfo, Uid,
    settings::{Condition, RuleSettings},
};

/// What a rule does with a request that has no uid.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum IfMissing {
    /// Answer 400, naming what is missing.
    #[default]
    Refuse,
    /// Leave the request to the other rules.
    Skip,
}

/// A quota, and the requests that count against it.
///
/// By default every request costs 1 and counts against the client's address. All the rules that
/// match a request are decided together: if one refuses, none is charged.
///
/// No method here panics. A mistake is reported by [`Gate::new`](crate::Gate::new). Methods that
/// take a list add to it on each call.
///
/// ```
/// # use ratelimit_http::{Gate, Limiter, Policy, Quota, Rule};
/// # use std::time::Duration;
/// let login = Rule::new("login", Quota::sliding_log(5, Duration::from_secs(900)))
///     .routes(["POST /login"])
///     .count_status([401, 403]);
/// assert!(Gate::new(Limiter::memory(), Policy::new([login]).trusted_hops(0)).is_ok());
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Rule(#[doc(hidden)] pub RuleSettings);

impl Rule {
    /// Makes a rule. The name appears in headers and, with the uid, picks the counter. It is 1 to
    /// 64 printable ASCII characters other than `"` and `\`.
    pub fn new(name: impl Into<String>, quota: Quota) -> Self {
        Self(RuleSettings {
            name: name.into(),
            quota,
            ..RuleSettings::default()
        })
    }

    /// Sets whom a request counts against.
    pub fn per(mut self, uid: Uid) -> Self {
        self.0.uid = uid;
        self
    }

    /// Applies the rule only where it is named: by a handler's `Admission::check`, or by a layer's
    /// [`Gate::only`](crate::Gate::only). A rule with [`Uid::app`] is like this already.
    pub fn by_name(mut self) -> Self {
        self.0.by_name = true;
        self
    }

    /// Applies the rule to these routes only: `"GET /items/{id}"`, `"/files/{*rest}"`, `"DELETE"`.
    ///
    /// A route is the whole path, with any prefix that it is nested under. GET covers HEAD, and a
    /// WebSocket over HTTP/2. Percent escapes and spare slashes do not hide a request from its
    /// route.
    pub fn routes(mut self, routes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.routes.get_or_insert_default().extend(owned(routes));
        self
    }

    /// Leaves out these routes, when they are spelled as written here.
    pub fn except(mut self, routes: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.except.extend(owned(routes));
        self
    }

    /// Leaves out clients at these addresses or in these ranges, such as `"192.0.2.0/24"`.
    pub fn exempt(mut self, ranges: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.0.exempt.extend(owned(ranges));
        self
    }

    /// Applies the rule only where `condition` holds, and any conditions given before.
    pub fn when(
        mut self,
        condition: impl Fn(&RequestInfo<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.predicates.push(Arc::new(condition));
        self
    }

    /// Applies the rule only to requests in which `source` has a value that is not empty.
    pub fn when_present(mut self, source: Uid) -> Self {
        self.0.when.push(Condition::new(source, None));
        self
    }

    /// Applies the rule only to requests in which `source` has one of these values. Values are
    /// compared whole and with regard to case. Those of [`Uid::ip`] are addresses or ranges.
    ///
    /// Unlike a [closure](Self::when), this costs other requests nothing for each rule.
    ///
    /// ```
    /// # use ratelimit_http::{Gate, Limiter, Policy, Quota, Rule, Uid};
    /// let anonymous = Rule::new("anonymous", Quota::per_minute(60))
    ///     .when_one_of(Uid::host(), ["api.example"])
    ///     .unless_present(Uid::caller());
    /// assert!(Gate::new(Limiter::memory(), Policy::new([anonymous]).trusted_hops(0)).is_ok());
    /// ```
    pub fn when_one_of(mut self, source: Uid, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let values = Some(owned(values).collect());
        self.0.when.push(Condition::new(source, values));
        self
    }

    /// Leaves out requests in which `source` has a value that is not empty.
    pub fn unless_present(mut self, source: Uid) -> Self {
        self.0.unless.push(Condition::new(source, None));
        self
    }

    /// Leaves out requests in which `source` has one of these values, and no other.
    ///
    /// A client can send any header, cookie or query parameter, and so leave the rule.
    pub fn unless_one_of(
        mut self,
        source: Uid,
        values: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let values = Some(owned(values).collect());
        self.0.unless.push(Condition::new(source, values));
        self
    }

    /// Sets what a request costs. A cost of 0 is for requests that are settled afterwards: each
    /// spends nothing at first, and is admitted while at least 1 is left.
    pub fn cost(mut self, cost: u64) -> Self {
        (self.0.cost, self.0.cost_with) = (cost, None);
        self
    }

    /// Works out each request's cost, in place of a fixed [`cost`](Self::cost). A request that
    /// costs more than the quota holds is told that it never fits, and one that costs 0 is free.
    pub fn cost_with(
        mut self,
        cost: impl Fn(&RequestInfo<'_>) -> u64 + Send + Sync + 'static,
    ) -> Self {
        self.0.cost = 1;
        self.0.cost_with = Some(Arc::new(cost));
        self
    }

    /// Sets the cost of one route or method: `"POST /search"`, `"/search"` or `"DELETE"`. The most
    /// specific entry wins: by path first, and then by method. An unusual spelling of the path,
    /// such as `//search`, costs the greater of this and what it would cost without this entry.
    /// A route that costs 0 is free: it is never refused for lack of quota.
    pub fn cost_for(mut self, route: impl Into<String>, cost: u64) -> Self {
        self.0.route_costs.push((route.into(), cost));
        self
    }

    /// Sets the quota for callers of a [tier](crate::Caller::tier). It must have the rule's
    /// algorithm. A request with no caller has the tier `anonymous`.
    pub fn tier(mut self, tier: impl Into<String>, quota: Quota) -> Self {
        self.0.tiers.push((tier.into(), Some(quota)));
        self
    }

    /// Leaves out callers of a tier.
    pub fn unlimited_tier(mut self, tier: impl Into<String>) -> Self {
        self.0.tiers.push((tier.into(), None));
        self
    }

    /// Sets what happens to a request that has no uid.
    pub fn if_missing(mut self, if_missing: IfMissing) -> Self {
        self.0.if_missing = if_missing;
        self
    }

    /// Counts only responses with these statuses, as for failed logins.
    ///
    /// Every request is charged first and the others are refunded, so parallel guesses cannot
    /// overshoot. A request that is dropped before it has a status stays charged. A gRPC response
    /// has the HTTP equivalent of its `grpc-status`.
    pub fn count_status(mut self, statuses: impl IntoIterator<Item = u16>) -> Self {
        self.0.count_status.get_or_insert_default().extend(statuses);
        self
    }

    /// Refunds responses with these statuses, such as `[304]` or `500..=599`. It is the converse of
    /// [`count_status`](Self::count_status).
    pub fn refund_status(mut self, statuses: impl IntoIterator<Item = u16>) -> Self {
        self.0
            .refund_status
            .get_or_insert_default()
            .extend(statuses);
        self
    }

    /// Blocks a uid from this rule's requests after repeated refusals, or by hand.
    pub fn ban(mut self, ban: Ban) -> Self {
        self.0.options.ban = Some(ban);
        self
    }

    /// Counts and reports, but never refuses and stays out of the headers. A [ban](Self::ban) and
    /// a [`max_wait`](Self::max_wait) are ignored.
    pub fn shadow(mut self) -> Self {
        (self.0.options.shadow, self.0.options.soft) = (true, false);
        self
    }

    /// Never refuses, counts past the quota, and is in the headers: see
    /// [`Limit::soft`](crate::Limit::soft). A [ban](Self::ban) and a [`max_wait`](Self::max_wait) are
    /// ignored.
    pub fn soft(mut self) -> Self {
        (self.0.options.shadow, self.0.options.soft) = (false, true);
        self
    }

    /// Calls the limiter's [`on_threshold`](crate::LimiterBuilder::on_threshold) hook when a uid has
    /// used one of these percentages of its quota: see [`Limit::notify_at`](crate::Limit::notify_at).
    pub fn notify_at(mut self, percents: impl IntoIterator<Item = u16>) -> Self {
        self.0.options.notify_at.extend(percents);
        self
    }

    /// Holds a request until its turn, if that comes within `max_wait`, instead of refusing it.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.0.options.max_wait = Some(max_wait);
        self
    }

    /// Admits requests without waiting for Redis. The fleet then admits at most `percent` percent
    /// more than the quota: see [`Limit::tolerance`](crate::Limit::tolerance). A request skips the
    /// wait only if all of its rules have a tolerance.
    pub fn tolerance(mut self, percent: f64) -> Self {
        self.0.options.tolerance = Some(percent);
        self
    }

    /// Sets what happens while Redis is out of reach, in place of the limiter's setting.
    pub fn on_outage(mut self, on_outage: OnOutage) -> Self {
        self.0.options.on_outage = Some(on_outage);
        self
    }

    /// Keeps the rule out of the rate-limit headers. Its refusals still have `Retry-After`.
    pub fn without_headers(mut self) -> Self {
        self.0.without_headers = true;
        self
    }

    /// Counts `ada`, `Ada` and ` ADA ` as one uid. Each value is trimmed, normalised (NFKC) and
    /// case-folded. Routes and conditions are not affected.
    pub fn ignore_case(mut self) -> Self {
        self.0.ignore_case = true;
        self
    }

    /// Lets the `ratelimit` command show this rule's uids, in place of their
    /// [handles](crate::UidHandle) alone. Those that it shows then reach Redis as text, so a uid that
    /// looks like a secret gets a warning.
    pub fn reveal_uids(mut self) -> Self {
        self.0.options.reveal_uids = true;
        self
    }

    /// Sets how many leading bits of an IPv4 address make one client. The default is all 32.
    pub fn ipv4_prefix(mut self, bits: u8) -> Self {
        self.0.ipv4_prefix = Some(bits);
        self
    }

    /// Sets how many leading bits of an IPv6 address make one client. The default is 56, the size
    /// of a usual home allocation.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.0.ipv6_prefix = Some(bits);
        self
    }
}

pub(crate) fn owned(texts: impl IntoIterator<Item: AsRef<str>>) -> impl Iterator<Item = String> {
    texts.into_iter().map(|text| text.as_ref().to_owned())
}
