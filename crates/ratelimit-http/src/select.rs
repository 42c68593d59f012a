//! Works out what a request is to be charged.

use std::borrow::Cow;

use ratelimit_redis::{
    Check, Limit, Limiter,
    internal::{Internals, Record},
};
use smallvec::SmallVec;

use crate::{
    Caller, IfMissing, RejectionInfo, RequestInfo,
    by_name::{Client, Found},
    compile::{CompiledPolicy, CompiledRule, RuleRoute},
    never_seen::NeverSeen,
    response::is_grpc_call,
    route::Match,
    uid::{Context, UidBytes, UidFault},
};

const HEALTH_SERVICE: &str = "grpc.health.v1.Health";

type Matches<'a> = SmallVec<[(RuleRoute, Option<Match<'a>>); 4]>;

impl CompiledPolicy {
    /// Whether no block applies to the request's route, and no rule unless a handler names it.
    #[inline]
    pub(crate) fn excepts(&self, request: &RequestInfo<'_>) -> bool {
        self.except.matches_strictly(&request.target)
    }

    /// Fills in the record with the rules that the layer `applies`, in their order. What it returns is
    /// for the rules that the handler may name.
    #[inline]
    pub(crate) fn select(
        &self,
        request: &RequestInfo<'_>,
        applies: impl Fn(&CompiledRule) -> bool,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<Option<Box<Client>>, RejectionInfo> {
        let mut client = None::<Box<Client>>;
        if request.is_from(&self.exempt) {
            client.get_or_insert_default().is_exempt = true;
            return Ok(client);
        }
        let mut matches = Matches::new();
        self.find_rules(request, &mut matches);
        let (caller, was_read) = (request.caller(), &request.was_read.caller);
        let mut needs_caller = was_read.get();
        let selected = matches
            .iter()
            .try_for_each(|&(RuleRoute { rule: position, .. }, route)| {
                let (rule, context) = (&self.rules[position], &Context { request, route });
                let is_applied = applies(rule);
                was_read.set(false);
                let mut charged = Ok(());
                if (is_applied || rule.is_by_name) && rule.covers(context) {
                    let found = rule.is_by_name.then(|| {
                        let (uid, cost) = (rule.uid_of(context), rule.costs.of(request));
                        let all = &mut client.get_or_insert_default().found;
                        all.push(Found {
                            position,
                            uid,
                            cost,
                        });
                        &all[all.len() - 1]
                    });
                    if is_applied {
                        let uid =
                            || found.map_or_else(|| rule.uid_of(context), |it| it.uid.clone());
                        let cost = || found.map_or_else(|| rule.costs.of(request), |it| it.cost);
                        charged = rule.charge(caller, uid, cost, limiter, record);
                        needs_caller |= !rule.tiers.is_empty();
                    }
                }
                // A rule for a layer further in may well come before authentication here.
                needs_caller |= is_applied && was_read.get();
                charged
            });
        if needs_caller {
            self.caller_warnings.caller_needed(request.view);
        }
        selected?;
        if let Some(caller) = caller
            && (self.has_tiers || caller.own_quota_rules().next().is_some())
        {
            self.check_own_quotas(caller);
            client.get_or_insert_default().caller = Some(caller.without_identity());
        }
        Ok(client)
    }

    /// Each rule once, with the most specific of its routes.
    fn find_rules<'a>(&'a self, request: &RequestInfo<'_>, found: &mut Matches<'a>) {
        let is_health_check = is_health_check(request);

        self.index.for_each_candidate(request, |rule, route| {
            if !is_health_check
                || route.is_some_and(|found| found.route.starts_with(HEALTH_SERVICE))
            {
                found.push((rule, route));
            }
        });
        if found.len() > 1 {
            found.sort_by_key(|(rule_route, _)| *rule_route);
            found.dedup_by_key(|(rule_route, _)| rule_route.rule);
        }
    }
}

impl CompiledRule {
    #[inline]
    fn covers(&self, context: &Context<'_, '_>) -> bool {
        let request = context.request;
        !self.except.matches_strictly(&request.target)
            && !request.is_from(&self.exempt)
            && self.conditions.iter().all(|one| one.allows_rule(context))
            && self.predicates.iter().all(|holds| holds(request))
    }

    #[inline]
    fn uid_of(&self, context: &Context<'_, '_>) -> Result<UidBytes, UidFault> {
        self.uid.read(context).map_err(|fault| match fault {
            UidFault::Missing if context.request.is_preflight() => UidFault::Preflight,
            fault => fault,
        })
    }

    /// Adds its check to the record, for the middleware and for a handler alike.
    #[inline]
    pub(crate) fn charge(
        &self,
        caller: Option<&Caller>,
        uid: impl FnOnce() -> Result<UidBytes, UidFault>,
        cost: impl FnOnce() -> Option<u64>,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<(), RejectionInfo> {
        // In an unlimited tier, the rule counts only under an override.
        let limit = match self.resolve_for(caller) {
            Err(_) if self.limit.is_shadow() => return Ok(()),
            Ok(None) if !Internals(limiter).in_force().may_have_overrides() => return Ok(()),
            limit => limit?,
        };
        let uid = uid();
        let uid = match &uid {
            Ok(uid) => uid,
            Err(UidFault::Missing | UidFault::NoAddress) if limit.is_none() => return Ok(()),
            Err(fault) => return self.without_uid(fault),
        };
        self.uid_seen.hit();
        let check = |limit| Check::new(limit, uid).cost_or_free(cost());
        match &limit {
            Some(limit) => record.push(limiter, check(limit)),
            None => record.push_if_overridden(limiter, check(self.unlimited(caller))),
        }
        Ok(())
    }

    /// Skips the request, or rejects it.
    fn without_uid(&self, fault: &UidFault) -> Result<(), RejectionInfo> {
        let is_shadow = self.limit.is_shadow();
        match fault {
            UidFault::Missing if self.if_missing == IfMissing::Skip || is_shadow => {
                self.note_missing_uid();
                Ok(())
            }
            UidFault::Preflight => Ok(()),
            _ if is_shadow => Ok(()),
            UidFault::Missing => Err(RejectionInfo::missing_uid(&self.uid.needs())),
            UidFault::Ambiguous(source) => Err(RejectionInfo::ambiguous_uid(source)),
            UidFault::NoAddress => Err(RejectionInfo::misconfigured()),
        }
    }

    #[inline]
    pub(crate) fn resolve_for(
        &self,
        caller: Option<&Caller>,
    ) -> Result<Option<Cow<'_, Limit>>, RejectionInfo> {
        self.resolve(caller).map_err(|error| {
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
    let method = || {
        request
            .view
            .path()
            .strip_prefix('/')?
            .strip_prefix(HEALTH_SERVICE)
    };
    request.view.method() == "POST"
        && matches!(method(), Some("/Check" | "/Watch" | "/List"))
        && is_grpc_call(request.view)
}
