use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

const DEFAULT_RENEWAL: Duration = Duration::from_secs(30);

/// A callback may go on returning a token that is about to expire.
const MIN_RENEWAL: Duration = Duration::from_millis(250);

/// A Redis user and password, from the callback of `LimiterBuilder::credentials`.
#[derive(Clone)]
pub struct Credentials {
    pub(crate) user: String,
    pub(crate) password: String,
    valid_for: Option<Duration>,
}

impl Credentials {
    /// An empty `user` is Redis's default user.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            password: password.into(),
            valid_for: None,
        }
    }

    /// Says how much longer a token is valid, so that the callback is asked for the next one after
    /// half of that time. Without it, the callback is asked every 30 s.
    #[must_use]
    pub fn valid_for(mut self, span: Duration) -> Self {
        self.valid_for = Some(span);
        self
    }

    pub(crate) fn renewal_interval(&self) -> Duration {
        let interval = self.valid_for.map_or(DEFAULT_RENEWAL, |span| span / 2);
        interval.max(MIN_RENEWAL)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// Why the application has no credentials to give.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The application's callback for credentials.
pub type CredentialSource =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>;
