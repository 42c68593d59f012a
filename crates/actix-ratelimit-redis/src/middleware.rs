use std::{
    fmt,
    future::{Ready, ready},
    sync::Arc,
};

use actix_web::{
    HttpRequest, HttpResponse,
    body::{EitherBody, MessageBody},
    dev::{Service, ServiceRequest, ServiceResponse, Transform},
};
use ratelimit_http::{
    Caller, Gate, Limiter, Policy, Usage,
    internal::{or_panic, usages},
};

use crate::{
    RateLimitService, Rejection, ResponseBody,
    rejection::OnRejection,
    view::{FindCaller, View},
};

/// Applies a [`Policy`] to the requests of an app, a scope or a resource. See the
/// [crate's example](crate).
///
/// Put CORS and authentication outside it: `wrap` them after it.
#[derive(Clone)]
#[must_use]
pub struct RateLimit {
    pub(crate) gate: Gate,
    pub(crate) find_caller: Option<Arc<FindCaller>>,
    pub(crate) on_rejection: Option<Arc<OnRejection>>,
}

impl RateLimit {
    /// Applies a policy, or an array of rules, with counters kept by `limiter`.
    ///
    /// # Panics
    ///
    /// If the policy has a mistake. To get it as an error, use [`Gate::new`] and `RateLimit::from`.
    #[track_caller]
    pub fn new(limiter: Limiter, policy: impl Into<Policy>) -> Self {
        or_panic(Gate::new(limiter, policy)).into()
    }

    /// Finds the [`Caller`] in a request, for when authentication leaves a type of its own. If
    /// `find` gives none, a `Caller` in the request's extensions still counts.
    ///
    /// ```
    /// # use actix_ratelimit_redis::{Caller, Limiter, Quota, RateLimit, Rule, Uid};
    /// use actix_web::HttpMessage;
    ///
    /// struct User {
    ///     id: u64,
    /// }
    ///
    /// let rule = Rule::new("api", Quota::per_minute(100)).per(Uid::caller());
    /// let middleware = RateLimit::new(Limiter::memory(), [rule]).caller(|request| {
    ///     let id = request.extensions().get::<User>()?.id;
    ///     Some(Caller::new(id.to_string()))
    /// });
    /// ```
    pub fn caller(
        mut self,
        find: impl Fn(&HttpRequest) -> Option<Caller> + Send + Sync + 'static,
    ) -> Self {
        self.find_caller = Some(Arc::new(find));
        self
    }

    /// Replaces the response to a rejected request, given the request's head. The rate-limit headers
    /// are added to it, and `Retry-After` unless it has one. A gRPC call keeps its gRPC status.
    ///
    /// ```
    /// # use actix_ratelimit_redis::{Limiter, Policy, Quota, RateLimit, Rule};
    /// use actix_web::{HttpResponse, ResponseError};
    ///
    /// let policy = Policy::new([Rule::new("api", Quota::per_minute(100))]).trusted_hops(0);
    /// let middleware = RateLimit::new(Limiter::memory(), policy).on_rejection(|rejection, request| {
    ///     if request.path().starts_with("/api/") {
    ///         return rejection.error_response();
    ///     }
    ///     HttpResponse::build(rejection.status()).body(rejection.to_string())
    /// });
    /// ```
    pub fn on_rejection(
        mut self,
        respond: impl Fn(&Rejection, &HttpRequest) -> HttpResponse + Send + Sync + 'static,
    ) -> Self {
        self.on_rejection = Some(Arc::new(respond));
        self
    }

    /// The usage of the client that sent `request`, under every rule that could apply to it on any
    /// route, in the order of the rules. It takes one round trip and spends nothing.
    ///
    /// Shadow rules are left out, and so are rules whose uid the request does not tell. A
    /// [path uid](crate::Uid::path) is read from the parameters of the request's own route.
    ///
    /// ```
    /// use actix_ratelimit_redis::{Limiter, Policy, Quota, RateLimit, Rejection, Rule};
    /// use actix_web::{App, HttpRequest, web};
    ///
    /// async fn usage(limits: web::Data<RateLimit>, request: HttpRequest) -> Result<String, Rejection> {
    ///     let usages = limits.usages(&request).await?;
    ///     Ok(format!("{:?} used", usages[0].used()))
    /// }
    ///
    /// // The route is excepted, so that asking is free.
    /// let policy = Policy::new([Rule::new("api", Quota::per_hour(60))]).trusted_hops(0).except(["/rate_limit"]);
    /// let limits = RateLimit::new(Limiter::memory(), policy);
    /// let app = App::new()
    ///     .wrap(limits.clone())
    ///     .app_data(web::Data::new(limits))
    ///     .route("/rate_limit", web::get().to(usage));
    /// ```
    pub fn usages(
        &self,
        request: &HttpRequest,
    ) -> impl Future<Output = Result<Vec<Usage>, Rejection>> + Send + use<> {
        let usages = usages(&self.gate, &View::new(request, self.find_caller.as_deref()));
        async { usages.await.map_err(Rejection::new) }
    }
}

impl From<Gate> for RateLimit {
    fn from(gate: Gate) -> Self {
        Self {
            gate,
            find_caller: None,
            on_rejection: None,
        }
    }
}

impl<S, B> Transform<S, ServiceRequest> for RateLimit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = actix_web::Error>,
    B: MessageBody,
{
    type Response = ServiceResponse<EitherBody<ResponseBody<B>>>;
    type Error = actix_web::Error;
    type Transform = RateLimitService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(RateLimitService::new(inner, self.clone())))
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit")
            .field("gate", &self.gate)
            .finish_non_exhaustive()
    }
}
