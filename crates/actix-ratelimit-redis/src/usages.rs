use actix_web::HttpRequest;
use ratelimit_http::{Usage, internal::usages};

use crate::{RateLimit, Rejection, view::View};

impl RateLimit {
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
