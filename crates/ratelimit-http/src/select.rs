//! Works out what a request is to be charged.

use std::borrow::Cow;

use ratelimit_redis::{
    Check, Limit, Limiter,
    internal::{InForce, Record},
};
use smallvec::SmallVec;

use crate::{
    IfMissing, RejectionInfo, RequestInfo,
    compile::{CompiledPolicy, CompiledRule, RuleRoute},
    never_seen::NeverSeen,
    response::is_grpc_call,
    route::Route,
    uid::{Context, UidFault},
};

const HEALTH_SERVICE: &str = "grpc.health.v1.Health";

type Matches<'a> = SmallVec<[(RuleRoute, Option<&'a Route>); 4]>;

impl CompiledPolicy {
    /// Whether no rule and no block applies to the request's route.
    #[inline]
    pub(crate) fn excepts(&self, request: &RequestInfo<'_>) -> bool {
        self.except.matches_strictly(&request.target)
    }

    /// Fills in the record of a request that is not excepted, in the order of the rules.
    #[inline]
    pub(crate) fn select(
        &self,
        request: &RequestInfo<'_>,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<(), RejectionInfo> {
        // A request with no address passes, so that one block cannot shut out every client.
        if request.is_from(&self.block) {
            return Err(RejectionInfo::blocked());
        }
        if request.is_from(&self.exempt) {
            return Ok(());
        }
        self.nesting_warnings.check(request);
        let mut matches = Matches::new();
        self.find_rules(request, &mut matches);
        let selected = matches
            .iter()
            .try_for_each(|&(RuleRoute { rule, .. }, route)| {
                self.rules[rule].select(&Context { request, route }, limiter, record)
            });
        if request.needs_caller.get() {
            self.caller_warnings.caller_needed(request.view);
        }
        if !record.is_empty()
            && let Some(caller) = request.caller()
        {
            self.check_own_quotas(caller);
        }
        selected
    }

    /// Each rule once, with the most specific of its routes.
    fn find_rules<'a>(&'a self, request: &RequestInfo<'_>, found: &mut Matches<'a>) {
        let is_health_check = is_health_check(request);

        self.index.for_each_candidate(request, |rule, route| {
            if !is_health_check || route.is_some_and(|route| route.starts_with(HEALTH_SERVICE)) {
                found.push((rule, route));
            }
        });
        if found.len() > 1 {
            found.sort_unstable_by_key(|(rule_route, _)| *rule_route);
            found.dedup_by_key(|(rule_route, _)| rule_route.rule);
        }
    }
}

impl CompiledRule {
    fn select(
        &self,
        context: &Context<'_, '_>,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<(), RejectionInfo> {
        let request = context.request;
        if self.except.matches_strictly(&request.target)
            || request.is_from(&self.exempt)
            || !self.conditions.iter().all(|one| one.allows_rule(context))
            || !self.predicates.iter().all(|holds| holds(request))
        {
            return Ok(());
        }
        match self.charge(context, limiter, record) {
            Err(_) if self.limit.is_shadow() => Ok(()),
            result => result,
        }
    }

    fn charge(
        &self,
        context: &Context<'_, '_>,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<(), RejectionInfo> {
        let request = context.request;
        if !self.tiers.is_empty() {
            request.needs_caller.set(true);
        }
        // In an unlimited tier, the rule counts only under an override.
        let limit = self.resolve_for(request)?;
        if limit.is_none() && !InForce::of(limiter).may_have_overrides() {
            return Ok(());
        }
        let uid = self.uid.read(context);
        let uid = match &uid {
            Ok(uid) => uid,
            Err(UidFault::Missing | UidFault::NoAddress) if limit.is_none() => return Ok(()),
            // A browser sends no credentials with a preflight.
            Err(UidFault::Missing) if request.is_preflight() => return Ok(()),
            Err(UidFault::Missing)
                if self.if_missing == IfMissing::Skip || self.limit.is_shadow() =>
            {
                self.note_missing_uid();
                return Ok(());
            }
            Err(UidFault::Missing) => return Err(RejectionInfo::missing_uid(&self.uid.needs())),
            Err(UidFault::Ambiguous(source)) => return Err(RejectionInfo::ambiguous_uid(source)),
            Err(UidFault::NoAddress) => return Err(RejectionInfo::misconfigured()),
        };
        self.uid_seen.hit();
        let check = |limit| Check::new(limit, uid).cost_or_free(self.costs.of(request));
        match &limit {
            Some(limit) => record.push(limiter, check(limit)),
            None => record.push_if_overridden(limiter, check(self.unlimited(request.caller()))),
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn resolve_for(
        &self,
        request: &RequestInfo<'_>,
    ) -> Result<Option<Cow<'_, Limit>>, RejectionInfo> {
        self.resolve(request.caller()).map_err(|error| {
            tracing::error!(
                target: "ratelimit_redis",
                rule = self.name(),
                %error,
                "a caller's own quota does not suit its rule"
            );
            RejectionInfo::misconfigured()
        })
    }

    fn note_missing_uid(&self) {
        if self.uid_seen.miss() {
            let (count, needs) = (NeverSeen::REQUESTS, self.uid.needs());
            tracing::warn!(
                target: "ratelimit_redis",
                rule = self.name(),
                "a rule skipped all of its first {count} requests, since none had {needs}; if some should have, correct its `uid`"
            );
        }
    }
}

fn is_health_check(request: &RequestInfo<'_>) -> bool {
    let path = request.target.sent_path.strip_prefix('/');
    let method = path.and_then(|path| path.strip_prefix(HEALTH_SERVICE));
    matches!(method, Some("/Check" | "/Watch" | "/List")) && is_grpc_call(request.view)
}
