//! Why Redis cannot be used. The text is for operators, and never holds a password.

use std::{fmt, io, time::Duration};

use redis::ServerError;

use crate::url::Address;

/// The most of Redis's own text that is passed on.
const MAX_QUOTED: usize = 300;

/// Why Redis cannot be used.
#[derive(Debug)]
pub enum Error {
    /// The socket could not be opened.
    Connect(io::Error),
    /// The connection has ended.
    Closed,
    /// Redis was silent for this long.
    NoAnswer(Duration),
    /// An error reply.
    Server(ServerError),
    /// A reply that the call cannot have.
    UnexpectedReply,
    /// The server works, but is not what the limiter needs. The text gives the remedy.
    Unsuitable(String),
    /// An error of the server at this address.
    At(Address, Box<Error>),
    /// Any other cause, in words.
    Failed(String),
}

impl Error {
    /// An [`Error::Unsuitable`].
    pub fn unsuitable(text: impl Into<String>) -> Self {
        Self::Unsuitable(text.into())
    }

    pub(crate) fn failed(text: impl Into<String>) -> Self {
        Self::Failed(text.into())
    }

    /// None of several servers gave `what` was asked for.
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    pub(crate) fn of_all(what: &str, causes: impl IntoIterator<Item = Self>) -> Self {
        let causes: Vec<_> = causes
            .into_iter()
            .take(3)
            .map(|one| one.to_string())
            .collect();
        Self::Failed(format!("{what}: {}", causes.join("; ")))
    }

    pub(crate) fn at(self, address: &Address) -> Self {
        Self::At(address.clone(), Box::new(self))
    }

    /// Whether it is a state of the server that fails checks too, and so has its own log line.
    ///
    /// The call that got it has changed nothing. Redis refuses the whole script for such a state, or
    /// else its first write: once a script has written, it is let finish even on a full server.
    pub fn is_outage(&self) -> bool {
        let states = [
            "OOM ",
            "READONLY",
            "LOADING",
            "BUSY",
            "MASTERDOWN",
            "CLUSTERDOWN",
            // A proxy's word for a server that is not running.
            "Connection refused",
        ];
        matches!(self, Self::Server(error) if states.iter().any(|state| quote(error).contains(state)))
    }

    /// Whether it is an error reply that another server behind the same endpoint might not give.
    pub(crate) fn may_be_of_one_shard(&self) -> bool {
        matches!(self, Self::Server(error) if remedy_for(&quote(error)).is_none())
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        match self {
            Self::Server(error) => quote(error).contains("OOM command not allowed"),
            Self::At(_, cause) => cause.is_out_of_memory(),
            _ => false,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connect(error) => write!(f, "cannot connect: {error}"),
            Self::Closed => f.write_str("the connection was closed"),
            Self::NoAnswer(span) => write!(f, "no answer within {span:?}"),
            Self::Server(error) => {
                let text = quote(error);
                match remedy_for(&text) {
                    Some(remedy) => write!(f, "{remedy} ({text})"),
                    None if text == "ERR Invalid argument" => write!(
                        f,
                        "{text}, which twemproxy says of a server that is full, loading or busy"
                    ),
                    None => f.write_str(&text),
                }
            }
            Self::UnexpectedReply => f.write_str("the reply is not the script's; is this Redis?"),
            Self::Unsuitable(text) | Self::Failed(text) => f.write_str(text),
            Self::At(address, cause) => write!(f, "Redis at {address}: {cause}"),
        }
    }
}

/// Redis's text as one line that is safe to print.
fn quote(error: &ServerError) -> String {
    let details = error.details().unwrap_or_default();
    let text = match error.code() {
        "PROBE" => details.into(),
        code => format!("{code} {details}"),
    };
    let printable = text.chars().filter(|character| !character.is_control());
    printable.take(MAX_QUOTED).collect()
}

/// For an error inside a script, the code is only in the text, whose wording varies by version.
fn remedy_for(text: &str) -> Option<&'static str> {
    let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
    Some(if says(&["NOAUTH"]) {
        "Redis wants a password; put it in the URL as :PASSWORD@host, or for a sentinel as ?sentinel_password="
    } else if says(&["NOPERM", "permission", "ACL", "can't run", "can't access"]) {
        "the ACL user lacks a permission; grant it this command and the limiter's keys"
    } else if says(&["SELECT is not allowed", "DB index is out of range"]) {
        "it has no database of that number; remove the number from the URL, or raise databases, or cluster-databases on a Valkey 9 Cluster"
    } else if says(&["MOVED"]) {
        "this is a Cluster; use a redis+cluster:// URL"
    } else if says(&["cluster support disabled"]) {
        "this is no Cluster; use a redis:// URL"
    } else {
        return None;
    })
}
