//! Makes connections: the socket, TLS, the login and the database.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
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
    session::MIN_CONNECT_TIMEOUT,
    url::{Address, Options, Url},
};

#[cfg(feature = "tls")]
use crate::tls::Tls;

const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Connector {
    options: Options,
    credentials: Option<CredentialSource>,
    /// How long connecting, or one question, may take.
    timeout: Duration,
    /// A server has answered, so the URL is right about TLS.
    has_reached: AtomicBool,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
}

impl Connector {
    pub(crate) fn new(
        url: &Url,
        timeout: Duration,
        credentials: Option<CredentialSource>,
    ) -> Result<Self, ConfigError> {
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: url.options.is_tls.then(|| Tls::new(url)).transpose()?,
            options: url.options.clone(),
            credentials,
            timeout: timeout.max(MIN_CONNECT_TIMEOUT),
            has_reached: AtomicBool::new(false),
        })
    }

    pub(crate) fn skips_verification(&self) -> bool {
        self.options.skips_verification
    }

    pub(crate) fn has_rotating_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// The user and password for a node that holds data. To be run on the limiter's own runtime.
    pub(crate) async fn login(&self) -> Result<Credentials, Error> {
        let Some(source) = self.credentials.clone() else {
            return Ok(self.options.login.clone());
        };
        // A task of its own, so that a panic in the application's callback ends nothing else.
        let fetch = tokio::spawn(async move { timeout(CREDENTIALS_TIMEOUT, source()).await });
        match fetch.await {
            Ok(Ok(fetched)) => fetched.map_err(Error::Credentials),
            Ok(Err(_)) => Err(Error::Credentials("it did not return in 10 s".into())),
            Err(_) => Err(Error::Credentials("it panicked".into())),
        }
    }

    pub(crate) async fn to_node(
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
        self.in_time(async {
            let mut connection = self.open(address).await?;
            log_in(&mut connection, login, remedy).await?;
            if self.options.database != 0 {
                let select = redis::cmd("SELECT").arg(self.options.database).take();
                connection.ask(select).await?;
            }
            Ok(connection)
        })
        .await
    }

    #[cfg(feature = "sentinel")]
    pub(crate) async fn to_sentinel(&self, address: &Address) -> Result<Connection, Error> {
        let remedy = "check sentinel_username and sentinel_password in the URL";
        self.in_time(async {
            let mut connection = self.open(address).await?;
            log_in(&mut connection, &self.options.sentinel_login, remedy).await?;
            Ok(connection)
        })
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
                Error::ClosedAtOnce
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
        let hint = "no answer; if this port does not speak TLS, start the URL with redis";
        Error::Tls(std::io::Error::other(hint))
    }

    async fn open(&self, address: &Address) -> Result<Connection, Error> {
        match address {
            Address::Tcp { host, port } => {
                let stream = dial(host, *port).await.map_err(Error::Connect)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    let handshake = timeout(self.timeout * 7 / 8, tls.wrap(host, stream)).await;
                    let stream = handshake
                        .map_err(|_| self.silent_handshake())?
                        .map_err(Error::Tls)?;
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

/// Not left to the `redis` crate, which reports every error of AUTH as a wrong password.
async fn log_in(
    connection: &mut Connection,
    login: &Credentials,
    remedy: &'static str,
) -> Result<(), Error> {
    if login.user.is_empty() && login.password.is_empty() {
        return Ok(());
    }
    let Some(Value::ServerError(error)) = connection.exchange(&auth(login)).await?.pop() else {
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
    Err(Error::Login { problem, remedy })
}
