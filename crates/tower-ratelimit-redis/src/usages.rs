use http::request::Parts;
use ratelimit_http::{Usage, internal::usages};

use crate::{RateLimitLayer, Rejection, view::View};

impl RateLimitLayer {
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
