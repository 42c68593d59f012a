use std::{fmt, sync::Arc};

use bytes::Bytes;
use http::{Response, request::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use ratelimit_http::{
    Caller, Gate, Limiter, Policy, Usage,
    internal::{or_panic, usages},
};
use tower_layer::Layer;

use crate::{
    BoxError, RateLimit, Rejection,
    rejection::OnRejection,
    view::{FindCaller, View},
};

/// Applies a [`Policy`] to the requests of a service. See the [crate's example](crate).
///
/// Put CORS and authentication outside it: on an axum `Router`, add them after it.
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer(pub(crate) Arc<Settings>);

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) gate: Gate,
    pub(crate) find_caller: Option<Arc<FindCaller>>,
    pub(crate) on_rejection: Option<Arc<OnRejection>>,
}

impl RateLimitLayer {
    /// Applies a policy, or an array of rules, with counters kept by `limiter`.
    ///
    /// # Panics
    ///
    /// If the policy has a mistake. To get it as an error, use [`Gate::new`] and
    /// `RateLimitLayer::from`.
    #[track_caller]
    pub fn new(limiter: Limiter, policy: impl Into<Policy>) -> Self {
        or_panic(Gate::new(limiter, policy)).into()
    }

    /// Finds the [`Caller`] in a request, for when authentication leaves a type of its own. If
    /// `find` gives none, a `Caller` in the request's extensions still counts.
    ///
    /// ```
    /// # use tower_ratelimit_redis::{Caller, Limiter, Quota, RateLimitLayer, Rule, Uid};
    /// struct User {
    ///     id: u64,
    /// }
    ///
    /// let rule = Rule::new("api", Quota::per_minute(100)).per(Uid::caller());
    /// let layer = RateLimitLayer::new(Limiter::memory(), [rule]).caller(|request| {
    ///     let user = request.extensions.get::<User>()?;
    ///     Some(Caller::new(user.id.to_string()))
    /// });
    /// ```
    pub fn caller(
        mut self,
        find: impl Fn(&Parts) -> Option<Caller> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).find_caller = Some(Arc::new(find));
        self
    }

    /// Replaces the response to a rejected request, given the request's head. The rate-limit headers
    /// are added to it, and `Retry-After` unless it has one. A gRPC call keeps its gRPC status.
    ///
    /// ```
    /// # use tower_ratelimit_redis::{Limiter, Policy, Quota, RateLimitLayer, Rule};
    /// use axum::response::IntoResponse;
    ///
    /// let policy = Policy::new([Rule::new("api", Quota::per_minute(100))]).trusted_hops(0);
    /// let layer = RateLimitLayer::new(Limiter::memory(), policy).on_rejection(|rejection, request| {
    ///     if request.uri.path().starts_with("/api/") {
    ///         return rejection.clone().into_response();
    ///     }
    ///     (rejection.status(), rejection.to_string()).into_response()
    /// });
    /// ```
    pub fn on_rejection<B>(
        mut self,
        respond: impl Fn(&Rejection, &Parts) -> Response<B> + Send + Sync + 'static,
    ) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Arc::make_mut(&mut self.0).on_rejection = Some(Arc::new(move |rejection, request| {
            respond(rejection, request).map(|body| body.map_err(Into::into).boxed_unsync())
        }));
        self
    }

    /// The usage of the client that sent `request`, under every rule that could apply to it on any
    /// route, in the order of the rules. It takes one round trip and spends nothing.
    ///
    /// Shadow rules are left out, and so are rules whose uid the request does not tell. A
    /// [path uid](crate::Uid::path) is read from the parameters of the request's own route.
    ///
    /// ```
    /// use axum::{Router, extract::State, http::request::Parts, routing::get};
    /// use tower_ratelimit_redis::{Limiter, Policy, Quota, RateLimitLayer, Rejection, Rule};
    ///
    /// async fn usage(State(limits): State<RateLimitLayer>, request: Parts) -> Result<String, Rejection> {
    ///     let usages = limits.usages(&request).await?;
    ///     Ok(format!("{:?} used", usages[0].used()))
    /// }
    ///
    /// let policy = Policy::new([Rule::new("api", Quota::per_hour(60))]).trusted_hops(0);
    /// let limits = RateLimitLayer::new(Limiter::memory(), policy);
    /// let app: Router = Router::new()
    ///     .route("/", get(async || "hello"))
    ///     .layer(limits.clone())
    ///     // After the layer, so that asking is free.
    ///     .route("/rate_limit", get(usage).with_state(limits));
    /// ```
    pub fn usages(
        &self,
        request: &Parts,
    ) -> impl Future<Output = Result<Vec<Usage>, Rejection>> + Send + use<> {
        let view = View::new(request, self.0.find_caller.as_deref());
        let usages = usages(&self.0.gate, &view);
        async { usages.await.map_err(Rejection::new) }
    }
}

impl From<Gate> for RateLimitLayer {
    fn from(gate: Gate) -> Self {
        Self(Arc::new(Settings {
            gate,
            find_caller: None,
            on_rejection: None,
        }))
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit {
            inner,
            layer: self.clone(),
        }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("gate", &self.0.gate)
            .finish_non_exhaustive()
    }
}
