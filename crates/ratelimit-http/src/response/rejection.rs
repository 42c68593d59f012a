use std::{borrow::Cow, fmt, time::Duration};

use ratelimit_redis::{Algorithm, Error, ErrorKind, Refusal, Usage, Verdict};

use crate::{HeaderStyle, compile::CompiledPolicy};

/// Soon enough to find a recovered Redis, a drained queue or a free slot.
const RETRY_HINT: Duration = Duration::from_secs(1);

const UNAVAILABLE: &str = "The rate limiter cannot decide now. Retry shortly.";

/// Why a request does not reach its handler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RejectionKind {
    /// 429: a rule refused it.
    Refused,
    /// 400: its uid is missing, or is given twice with different values.
    BadUid,
    /// 503: the limiter cannot decide now.
    Unavailable,
    /// 500: the server is set up wrongly. The log says how.
    Misconfigured,
    /// 403: the client's address is blocked, by the [policy](crate::Policy::block) or the
    /// [limiter](crate::Limiter::block), or its [caller](crate::Gate::block_caller) is.
    Blocked,
}

/// How each protocol tells a kind of rejection.
pub(super) struct Codes {
    pub(super) http: u16,
    /// A `google.rpc.Code`.
    pub(super) grpc: u8,
    pub(super) openai: &'static str,
}

impl RejectionKind {
    #[inline]
    pub(super) fn codes(self) -> Codes {
        let (http, grpc, openai) = match self {
            Self::Refused => (429, 8, "rate_limit_exceeded"), // RESOURCE_EXHAUSTED
            Self::BadUid => (400, 3, "missing_identifier"),   // INVALID_ARGUMENT
            Self::Unavailable => (503, 14, "unavailable"),    // UNAVAILABLE
            Self::Misconfigured => (500, 13, "misconfigured"), // INTERNAL
            Self::Blocked => (403, 7, "blocked"),             // PERMISSION_DENIED
        };
        Codes { http, grpc, openai }
    }
}

/// A rejection, apart from any framework. Each middleware's `Rejection` dereferences to it.
///
/// All of it is fit for a client to read: it holds no uid and no text from Redis.
#[derive(Clone)]
pub struct RejectionInfo {
    cause: Cause,
    pub(super) style: HeaderStyle,
}

#[derive(Clone)]
enum Cause {
    Refused(Refusal),
    Other(RejectionKind, Cow<'static, str>),
}

impl RejectionInfo {
    fn new(kind: RejectionKind, detail: impl Into<Cow<'static, str>>) -> Self {
        let (cause, style) = (Cause::Other(kind, detail.into()), HeaderStyle::default());
        Self { cause, style }
    }

    /// Makes it a policy's answer to a request, and counts it.
    #[inline]
    pub(crate) fn under(mut self, policy: &CompiledPolicy) -> Self {
        #[cfg(feature = "metrics")]
        count(self.kind());
        self.style = policy.style;
        self
    }

    pub(crate) fn missing_uid(needs: &str) -> Self {
        Self::new(RejectionKind::BadUid, format!("The request needs {needs}."))
    }

    pub(crate) fn ambiguous_uid(source: &str) -> Self {
        let detail =
            format!("The request has {source} more than once, with different values. Send one.");
        Self::new(RejectionKind::BadUid, detail)
    }

    pub(crate) fn misconfigured() -> Self {
        let detail = "The server could not apply its rate limits.";
        Self::new(RejectionKind::Misconfigured, detail)
    }

    pub(crate) fn blocked(detail: &'static str) -> Self {
        Self::new(RejectionKind::Blocked, detail)
    }

    /// Why the request was rejected.
    pub fn kind(&self) -> RejectionKind {
        match self.cause {
            Cause::Refused(_) => RejectionKind::Refused,
            Cause::Other(kind, _) => kind,
        }
    }

    /// The refusal, with each rule's usage, if the kind is [`Refused`](RejectionKind::Refused).
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.cause {
            Cause::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// When to try again, where that is known, or a second for a busy slot. `Retry-After` is this,
    /// rounded up.
    pub fn retry_after(&self) -> Option<Duration> {
        match &self.cause {
            Cause::Refused(refusal) => match refusal.verdict() {
                // Stock clients retry only if they are told when.
                Verdict::Later { wait: None } if !self.violated().any(is_stock) => Some(RETRY_HINT),
                verdict => verdict.retry_after(),
            },
            Cause::Other(kind, _) => (*kind == RejectionKind::Unavailable).then_some(RETRY_HINT),
        }
    }

    /// The reason in a sentence, as in the default body's `detail`.
    pub fn detail(&self) -> &str {
        let refusal = match &self.cause {
            Cause::Refused(refusal) => refusal,
            Cause::Other(_, detail) => return detail,
        };
        let is_zeroed =
            |usage: &Usage| usage.is_overridden() && usage.limit().quota().capacity() == 0;
        match refusal.verdict() {
            Verdict::NeverFits if self.violated().any(is_zeroed) => "This client has no quota.",
            Verdict::NeverFits => "The request costs more than the quota holds, so it never fits.",
            Verdict::Banned { .. } => "This client is banned for now.",
            Verdict::Later { wait: None } if self.violated().any(is_stock) => {
                "The quota is out of stock."
            }
            Verdict::Later { wait: None } => {
                "Too many requests are in flight. Retry when one has ended."
            }
            _ => "The quota is used up for now.",
        }
    }

    pub(super) fn violated(&self) -> impl Iterator<Item = &Usage> {
        self.refusal()
            .into_iter()
            .flat_map(Refusal::usages)
            .filter(|usage| !usage.verdict().is_allowed() && !usage.limit().is_shadow())
    }
}

fn is_stock(usage: &Usage) -> bool {
    usage.limit().quota().algorithm() == Algorithm::Stock
}

#[cfg(feature = "metrics")]
fn count(kind: RejectionKind) {
    use ratelimit_redis::internal::metrics::Counter;
    use std::sync::LazyLock;

    // In the order of `RejectionKind`.
    const CAUSES: [&str; 5] = [
        "refused",
        "bad-uid",
        "unavailable",
        "misconfigured",
        "blocked",
    ];
    static COUNTERS: LazyLock<[Counter; 5]> = LazyLock::new(|| {
        CAUSES.map(|cause| Counter::new("ratelimit_rejections_total", &[("cause", cause.into())]))
    });
    COUNTERS[kind as usize].increment();
}

/// The HTTP status of a rejection.
pub fn status_number(rejection: &RejectionInfo) -> u16 {
    rejection.kind().codes().http
}

impl From<Refusal> for RejectionInfo {
    fn from(refusal: Refusal) -> Self {
        let (cause, style) = (Cause::Refused(refusal), HeaderStyle::default());
        Self { cause, style }
    }
}

impl From<Error> for RejectionInfo {
    fn from(error: Error) -> Self {
        match error.kind() {
            // A handler's uid comes from the client, which can leave a field empty.
            ErrorKind::EmptyUid => Self::missing_uid("an identifier that is not empty"),
            ErrorKind::Invalid => {
                tracing::error!(target: "ratelimit_redis", %error, "a rate-limit check is invalid");
                Self::misconfigured()
            }
            // The limiter logs an outage once, so its errors are not logged for each request.
            _ => Self::new(RejectionKind::Unavailable, UNAVAILABLE),
        }
    }
}

impl fmt::Display for RejectionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.detail())
    }
}

impl fmt::Debug for RejectionInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RejectionInfo")
            .field("kind", &self.kind())
            .field("detail", &self.detail())
            .field("refusal", &self.refusal())
            .finish()
    }
}
