//! Makes connections: the socket, TLS, the login and the database.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ratelimit_core::ConfigError;
use redis::{Pipeline, Value};
use tokio::time::timeout;

use crate::{
    connection::Connection,
    credentials::{CredentialSource, Credentials},
    dial::dial,
    error::Error,
    runtime::Runtime,
    url::{Address, Options, Url},
};

/// The least time that connecting, or a background call, is given. It is short enough that an
/// attempt which hangs does not delay recovery past 2 s.
pub(crate) const MIN_CONNECT_TIMEOUT: Duration = Duration::from_millis(1_200);

const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Connector {
    pub(crate) options: Options,
    pub(crate) credentials: Option<CredentialSource>,
    runtime: Arc<dyn Runtime>,
    /// How long connecting, or one question, may take.
    timeout: Duration,
    /// A server has answered, so the URL is right about TLS.
    has_reached: AtomicBool,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Tls>,
}

impl Connector {
    pub(crate) fn new(
        url: &Url,
        timeout: Duration,
        credentials: Option<CredentialSource>,
        runtime: Arc<dyn Runtime>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: url
                .options
                .is_tls
                .then(|| crate::tls::Tls::new(url))
                .transpose()?,
            options: url.options.clone(),
            credentials,
            runtime,
            timeout: timeout.max(MIN_CONNECT_TIMEOUT),
            has_reached: AtomicBool::new(false),
        })
    }

    /// The user and password for a node that holds data.
    pub(crate) async fn login(&self) -> Result<Credentials, Error> {
        let Some(source) = self.credentials.clone() else {
            return Ok(self.options.login.clone());
        };
        // A task of its own, so that a panic in the application's callback ends nothing else.
        let fetch = async move { timeout(CREDENTIALS_TIMEOUT, source()).await };
        match self.runtime.run(fetch).await {
            Ok(Ok(fetched)) => fetched.map_err(callback_failed),
            Ok(Err(_)) => Err(callback_failed("it did not return in 10 s")),
            Err(_) => Err(callback_failed("it panicked")),
        }
    }

    pub(crate) async fn to_node(&self, address: &Address) -> Result<Connection, Error> {
        self.log_in_at(address, &self.login().await?).await
    }

    pub(crate) async fn log_in_at(
        &self,
        address: &Address,
        login: &Credentials,
    ) -> Result<Connection, Error> {
        let remedy = match self.credentials {
            Some(_) => "check what the credentials callback returns",
            None if matches!(&*login.user, "" | "default") => "check the login in the URL",
            None => {
                "check the login in the URL, and if the user name is only a placeholder, leave it out and keep the colon: :PASSWORD@host"
            }
        };
        self.in_time(self.open(address, login, remedy, self.options.database))
            .await
    }

    #[cfg(feature = "sentinel")]
    pub(crate) async fn to_sentinel(&self, address: &Address) -> Result<Connection, Error> {
        let remedy = "check sentinel_username and sentinel_password in the URL";
        self.in_time(self.open(address, &self.options.sentinel_login, remedy, 0))
            .await
    }

    /// Notes that a server has answered.
    pub(crate) fn reached(&self) {
        self.has_reached.store(true, Relaxed);
    }

    /// Explains an error of a new connection. A port with TLS closes a plain one at once.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match error {
            Error::Closed if !self.options.is_tls && !self.has_reached.load(Relaxed) => {
                Error::failed(
                    "the connection was closed; if this port speaks TLS, start the URL with rediss",
                )
            }
            error => error,
        }
    }

    pub(crate) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = |_| Error::NoAnswer(self.timeout);
        timeout(self.timeout, work).await.map_err(late)?
    }

    /// A port without TLS takes the handshake for the start of a command, and waits.
    #[cfg(feature = "tls")]
    fn silent_handshake(&self) -> Error {
        if self.has_reached.load(Relaxed) {
            return Error::NoAnswer(self.timeout);
        }
        Error::failed(
            "TLS failed: no answer; if this port does not speak TLS, start the URL with redis",
        )
    }

    async fn open(
        &self,
        address: &Address,
        login: &Credentials,
        remedy: &str,
        database: u32,
    ) -> Result<Connection, Error> {
        let mut connection = self.reach(address).await?;
        if !login.user.is_empty() || !login.password.is_empty() {
            check_login(connection.exchange(&auth(login)).await?, remedy)?;
        }
        if database != 0 {
            connection
                .ask(redis::cmd("SELECT").arg(database).take())
                .await?;
        }
        Ok(connection)
    }

    async fn reach(&self, address: &Address) -> Result<Connection, Error> {
        match address {
            Address::Tcp { host, port } => {
                let stream = dial(host, *port).await.map_err(Error::Connect)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    let handshake = timeout(self.timeout * 7 / 8, tls.wrap(host, stream)).await;
                    let stream = handshake.map_err(|_| self.silent_handshake())?;
                    let stream = stream.map_err(|e| Error::Failed(format!("TLS failed: {e}")))?;
                    return Ok(Connection::over(stream));
                }
                Ok(Connection::over(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await;
                stream.map(Connection::over).map_err(Error::Connect)
            }
            #[cfg(not(unix))]
            Address::Unix(_) => Err(Error::unsuitable(
                "this system has no Unix sockets; use TCP",
            )),
        }
    }
}

pub(crate) fn auth(login: &Credentials) -> Pipeline {
    let user = Some(&login.user).filter(|user| !user.is_empty());
    let mut auth = Pipeline::new();
    auth.cmd("AUTH").arg(user).arg(&login.password);
    auth
}

pub(crate) fn callback_failed(cause: impl Display) -> Error {
    Error::Failed(format!("the credentials callback failed: {cause}"))
}

/// The error holds no text of Redis's, since a server that does not know AUTH repeats its arguments.
fn check_login(mut replies: Vec<Value>, remedy: &str) -> Result<(), Error> {
    let Some(Value::ServerError(error)) = replies.pop() else {
        return Ok(());
    };
    let says = |words| error.details().is_some_and(|text| text.contains(words));
    let (problem, remedy) = if says("max number of clients") {
        ("it has no room for another client", "raise its maxclients")
    } else if says("without any password") {
        ("it was given a password, but has none", remedy)
    } else {
        ("the password or the user name was refused", remedy)
    };
    Err(Error::Failed(format!("{problem}; {remedy}")))
}
