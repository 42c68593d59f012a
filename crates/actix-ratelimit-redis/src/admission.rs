use std::{
    future::{Ready, ready},
    ops::Deref,
};

use actix_web::{FromRequest, HttpMessage, HttpRequest, dev::Payload};
use ratelimit_http::{
    AdmissionInfo, Caller, Gate, RuleCheck,
    internal::{admit_for_test, missing_admission},
};

use crate::Rejection;

/// What the middleware charged a request that it let through.
///
/// It is an extractor, and is in the request's extensions.
///
/// ```
/// use actix_ratelimit_redis::{Admission, Limiter, Quota, RateLimit, Rule, Uid};
/// use actix_web::{App, test, web};
///
/// async fn complete(admission: Admission) -> &'static str {
///     admission.settle("tokens", 300);
///     "a short answer"
/// }
///
/// # #[actix_web::main]
/// # async fn main() {
/// let tokens = Rule::new("tokens", Quota::per_day(10_000)).per(Uid::global()).cost(4_000);
/// let app = App::new()
///     .wrap(RateLimit::new(Limiter::memory(), [tokens]))
///     .route("/", web::post().to(complete));
///
/// let app = test::init_service(app).await;
/// let response = test::call_service(&app, test::TestRequest::post().to_request()).await;
/// let state = response.headers().get("ratelimit").unwrap();
/// assert!(state.to_str().unwrap().contains("r=9700"));
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Admission(pub(crate) AdmissionInfo);

impl Admission {
    /// Checks a rule by its name, for a limit that needs what only the handler knows: a cost or a uid
    /// from the body. It is the middleware's own check, with the caller's tier and any override. Make
    /// the rule [`by_name`](crate::Rule::by_name), or give it [`Uid::app`](crate::Uid::app).
    ///
    /// Return the rejection with `?`, and it goes through `on_rejection`.
    ///
    /// ```
    /// use actix_ratelimit_redis::{Admission, Gate, Limiter, Quota, Rejection, Rule, Uid};
    ///
    /// async fn send_code(admission: Admission, phone: String) -> Result<&'static str, Rejection> {
    ///     admission.check("sms").uid(&phone).await?;
    ///     Ok("sent")
    /// }
    ///
    /// # #[actix_web::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let gate = Gate::new(Limiter::memory(), [Rule::new("sms", Quota::per_hour(1)).per(Uid::app())])?;
    /// let admission = Admission::for_test(&gate, "POST /code", None).await?;
    /// assert!(send_code(admission.clone(), "+15550100".into()).await.is_ok());
    /// assert!(send_code(admission, "+15550100".into()).await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn check<'a>(&'a self, rule: &'a str) -> RuleCheck<'a, Rejection> {
        RuleCheck::new(&self.0, rule, Rejection::of_handler)
    }

    /// Admits a request such as `POST /login` with no server, for the unit test of a handler. It comes
    /// from 127.0.0.1, and has no headers.
    pub async fn for_test(
        gate: &Gate,
        request: &str,
        caller: Option<Caller>,
    ) -> Result<Self, Rejection> {
        let admission = admit_for_test(gate, request, caller).await;
        admission.map(Self).map_err(Rejection::new)
    }
}

impl Deref for Admission {
    type Target = AdmissionInfo;

    fn deref(&self) -> &AdmissionInfo {
        &self.0
    }
}

impl FromRequest for Admission {
    type Error = Rejection;
    type Future = Ready<Result<Self, Rejection>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let admission = request.extensions().get().cloned();
        ready(admission.ok_or_else(|| Rejection::new(missing_admission())))
    }
}
