//! Reports a client's usage under every rule that could apply to it, on any route.

use ratelimit_redis::{Check, Limiter, Usage, internal::Record};

use crate::{
    Gate, RejectionInfo, RequestInfo,
    compile::{CompiledPolicy, CompiledRule},
    request::WasRead,
    route::{Match, Route},
    uid::{Context, Source, UidFault},
    view::RequestView,
};

/// Peeks for the client that sent `request`. The future does not borrow it.
pub fn usages(
    gate: &Gate,
    request: &dyn RequestView,
) -> impl Future<Output = Result<Vec<Usage>, RejectionInfo>> + Send + use<> {
    let limiter = gate.limiter().clone();
    let record = gate.0.policy.load().record_of(request, &limiter);
    async move { Ok(record?.peek(&limiter).await?) }
}

impl CompiledPolicy {
    fn record_of(
        &self,
        view: &dyn RequestView,
        limiter: &Limiter,
    ) -> Result<Record, RejectionInfo> {
        let mut record = Record::default();

        let request = &RequestInfo::new(view, &self.proxies);
        if request.is_from(&self.exempt) {
            return Ok(record);
        }
        // The route that serves the report stands in for each rule's own, and names its parameters.
        let route = view.template().and_then(|text| Route::parse(&text).ok());
        let route = route.as_ref().map(|route| Match {
            route,
            is_nested: false,
        });
        let context = Context { request, route };
        for rule in self.rules.iter().filter(|rule| rule.could_apply(&context)) {
            rule.add_counter(&context, limiter, &mut record)?;
        }
        Ok(record)
    }
}

impl CompiledRule {
    /// A condition that looks at the method, path or query may hold for the client's next request.
    fn could_apply(&self, context: &Context<'_, '_>) -> bool {
        let request = context.request;
        let may_hold = |holds: &dyn Fn() -> bool| {
            let WasRead { route, query, .. } = &request.was_read;
            route.set(false);
            query.set(false);
            holds() || route.get() || query.get()
        };
        !self.limit.is_shadow()
            && !request.is_from(&self.exempt)
            && self.conditions.iter().all(|one| {
                matches!(one.source, Source::Path(_)) || may_hold(&|| one.allows_rule(context))
            })
            && self
                .predicates
                .iter()
                .all(|holds| may_hold(&|| holds(request)))
    }

    /// Adds none if the request does not tell the uid.
    fn add_counter(
        &self,
        context: &Context<'_, '_>,
        limiter: &Limiter,
        record: &mut Record,
    ) -> Result<(), RejectionInfo> {
        let limit = self.resolve_for(context.request.caller())?;
        let route = &context.request.was_read.route;
        route.set(false);
        match (self.uid.read(context), limit) {
            // Such a rule has a counter for each route, and the report's own is of no interest.
            (Ok(_), _) if route.get() => {}
            (Ok(uid), Some(limit)) => record.push(limiter, Check::new(&limit, &uid).cost(0)),
            (Ok(uid), None) => {
                record.push_if_overridden(limiter, Check::new(&self.limit, &uid).cost(0))
            }
            (Err(_), None) | (Err(UidFault::Missing | UidFault::Preflight), _) => {}
            (Err(UidFault::Ambiguous(source)), _) => {
                return Err(RejectionInfo::ambiguous_uid(&source));
            }
            (Err(UidFault::NoAddress), _) => return Err(RejectionInfo::misconfigured()),
        }
        Ok(())
    }
}
