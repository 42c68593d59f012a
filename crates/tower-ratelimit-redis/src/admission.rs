use std::{fmt, ops::Deref, sync::Arc};

use http::Extensions;
use ratelimit_http::{
    AdmissionInfo, Caller, Gate, RuleCheck,
    internal::{ResponseGuard, admit_for_test},
};

use crate::{
    Rejection,
    rejection::{OnRejection, Responder},
};

/// What the middleware charged a request that it let through.
///
/// It is in the request's extensions, and is an extractor in axum.
///
/// ```
/// use axum::{Router, body::Body, extract::Request, routing::post};
/// use tower::ServiceExt;
/// use tower_ratelimit_redis::{Admission, Limiter, Quota, RateLimitLayer, Rule, Uid};
///
/// async fn complete(admission: Admission) -> &'static str {
///     admission.settle("tokens", 300);
///     "a short answer"
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let tokens = Rule::new("tokens", Quota::per_day(10_000)).per(Uid::global()).cost(4_000);
/// let app = Router::new()
///     .route("/", post(complete))
///     .layer(RateLimitLayer::new(Limiter::memory(), [tokens]));
///
/// let response = app.oneshot(Request::post("/").body(Body::empty())?).await?;
/// assert!(response.headers()["ratelimit"].to_str()?.contains("r=9700"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Admission {
    info: AdmissionInfo,
    on_rejection: Option<Arc<OnRejection>>,
    /// `on_rejection` with the request's head, which the extractor copies.
    responder: Option<Arc<Responder>>,
}

impl Admission {
    /// Checks a rule by its name, for a limit that needs what only the handler knows: a cost or a uid
    /// from the body. It is the middleware's own check, with the caller's tier and any override. Make
    /// the rule [`by_name`](crate::Rule::by_name), or give it [`Uid::app`](crate::Uid::app).
    ///
    /// Return the rejection with `?`, and it goes through `on_rejection` if you took the `Admission`
    /// as an extractor.
    ///
    /// ```
    /// use tower_ratelimit_redis::{Admission, Gate, Limiter, Quota, Rejection, Rule, Uid};
    ///
    /// async fn send_code(admission: Admission, phone: String) -> Result<&'static str, Rejection> {
    ///     admission.check("sms").uid(&phone).await?;
    ///     Ok("sent")
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let gate = Gate::new(Limiter::memory(), [Rule::new("sms", Quota::per_hour(1)).per(Uid::app())])?;
    /// let admission = Admission::for_test(&gate, "POST /code", None).await?;
    /// assert!(send_code(admission.clone(), "+15550100".into()).await.is_ok());
    /// assert!(send_code(admission, "+15550100".into()).await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    pub fn check<'a>(&'a self, rule: &'a str) -> RuleCheck<'a, Rejection> {
        RuleCheck::new(&self.info, rule, |info| {
            Rejection(info, self.responder.clone())
        })
    }

    /// Admits a request such as `POST /login` with no server, for the unit test of a handler. It comes
    /// from 127.0.0.1, and has no headers.
    pub async fn for_test(
        gate: &Gate,
        request: &str,
        caller: Option<Caller>,
    ) -> Result<Self, Rejection> {
        let admission = admit_for_test(gate, request, caller).await;
        Ok(Self {
            info: admission.map_err(Rejection::new)?,
            on_rejection: None,
            responder: None,
        })
    }

    /// Adds the handler's admission to a request. It includes and replaces an outer layer's.
    #[inline]
    pub(crate) fn insert(
        guard: &ResponseGuard,
        extensions: &mut Extensions,
        on_rejection: Option<&Arc<OnRejection>>,
    ) {
        let of_outer = || extensions.get::<Self>()?.on_rejection.clone();
        extensions.insert(Self {
            info: guard.admission(),
            on_rejection: on_rejection.cloned().or_else(of_outer),
            responder: None,
        });
    }
}

impl Deref for Admission {
    type Target = AdmissionInfo;

    fn deref(&self) -> &AdmissionInfo {
        &self.info
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admission").field(&self.info).finish()
    }
}

#[cfg(feature = "axum")]
impl<S: Sync> axum::extract::FromRequestParts<S> for Admission {
    type Rejection = Rejection;

    async fn from_request_parts(
        head: &mut http::request::Parts,
        _: &S,
    ) -> Result<Self, Self::Rejection> {
        let missing = || Rejection::new(ratelimit_http::internal::missing_admission());
        let mut admission: Self = head.extensions.get().cloned().ok_or_else(missing)?;
        if let Some(respond) = admission.on_rejection.clone() {
            let head = head.clone();
            let answer = move |rejection: Rejection| rejection.answer(&head, Some(&respond));
            admission.responder = Some(Arc::new(answer));
        }
        Ok(admission)
    }
}
