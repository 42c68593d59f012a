use std::{borrow::Cow, fmt};

/// The limiter could not decide. A refusal is not an error: it is a [`Decision`](crate::Decision).
///
/// The message is for logs. It holds no uid or password, but may quote Redis.
#[derive(Clone)]
pub struct Error(Box<Inner>);

/// Boxed, since every check returns a `Result` and few of them fail.
#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: Cow<'static, str>,
}

/// Why the limiter could not decide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The uid is empty, as when a client leaves a field blank.
    EmptyUid,
    /// The call itself is wrong, such as a cost out of bounds. Retrying will not help.
    Invalid,
    /// Redis is in an outage, and the call has no [fallback](crate::OnOutage).
    Unavailable,
    /// A queue or table is full, or Redis answers too slowly to meet the deadline.
    Overloaded,
}

impl Error {
    /// Why the limiter could not decide.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        let message = message.into();
        Self(Box::new(Inner { kind, message }))
    }

    #[doc(hidden)]
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message.to_string())
    }

    pub(crate) fn unavailable(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn no_answer() -> Self {
        Self::unavailable("Redis is not answering")
    }

    pub(crate) fn stopped() -> Self {
        Self::unavailable("the limiter's thread has stopped")
    }
}

#[doc(hidden)]
impl From<crate::transport::Stopped> for Error {
    fn from(_: crate::transport::Stopped) -> Self {
        Self::stopped()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` and `unwrap` print an error with `Debug`, and a person has to read it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}
