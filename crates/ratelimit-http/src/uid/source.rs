use std::{borrow::Cow, fmt, mem::discriminant};

use ratelimit_redis::{ConfigError, internal::config_error};

use crate::{host, settings::RequestFn};

/// One place where a uid, or a part of one, is found.
#[derive(Clone)]
pub(crate) enum Source {
    Ip,
    Global,
    Caller,
    Attribute(String),
    Bearer,
    Header(String),
    Cookie(String),
    Query(String),
    Path(String),
    Host,
    Route,
    App,
    Custom(RequestFn<Option<Vec<u8>>>),
}

impl Source {
    /// Whether its values are likely to be passwords, keys or tokens.
    pub(crate) fn looks_secret(&self) -> bool {
        const WORDS: &str =
            "auth cookie credential jwt key passw pwd secret session signature token";
        let name = self.name().unwrap_or_default().to_ascii_lowercase();
        // A cookie that tells clients apart is nearly always a session's.
        matches!(self, Self::Bearer | Self::Cookie(_))
            || WORDS.split(' ').any(|word| name.contains(word))
    }

    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let (kind, name) = match text.split_once(':') {
            Some((kind, name)) => (kind, Some(name.trim().to_owned())),
            None => (text, None),
        };
        let source = match (&*kind.trim().to_ascii_lowercase(), name) {
            ("ip", None) => Self::Ip,
            ("global", None) => Self::Global,
            ("caller", None) => Self::Caller,
            ("caller", Some(name)) => Self::Attribute(name),
            ("bearer", None) => Self::Bearer,
            ("header", Some(name)) => Self::Header(name.to_ascii_lowercase()),
            ("cookie", Some(name)) => Self::Cookie(name),
            ("query", Some(name)) => Self::Query(name),
            ("path", Some(name)) => Self::Path(name),
            ("host", None) => Self::Host,
            ("route", None) => Self::Route,
            ("app", None) => Self::App,
            _ => {
                return Err(config_error(format!(
                    "{text:?} is not a uid source; use ip, global, caller, caller:ATTRIBUTE, bearer, header:NAME, cookie:NAME, query:NAME, path:NAME, host, route or app"
                )));
            }
        };
        source.validate()?;
        Ok(source)
    }

    /// What follows the colon in its spelling.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Attribute(name)
            | Self::Header(name)
            | Self::Cookie(name)
            | Self::Query(name)
            | Self::Path(name) => Some(name),
            _ => None,
        }
    }

    /// Names go into uids and JSON bodies as they are, so they may hold no separator of either.
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let Some(name) = self.name() else {
            return Ok(());
        };
        let is_reserved = |c: char| c.is_control() || c.is_whitespace() || "+=,;\"\\".contains(c);
        if name.is_empty() || name.contains(is_reserved) {
            return Err(config_error(format!(
                "the uid source {:?} has no usable name; give one without spaces or any of + = , ; \" \\",
                self.to_string()
            )));
        }
        if matches!(self, Self::Header(_)) {
            check_header_name(name)?;
        }
        Ok(())
    }

    pub(crate) fn is_always_present(&self) -> bool {
        matches!(self, Self::Ip | Self::Global | Self::Route)
    }

    /// A value that a person typed, as this source would find it in a request.
    pub(crate) fn normalize<'a>(&self, value: &'a str) -> Cow<'a, [u8]> {
        match self {
            Self::Host => host::normalize(value.as_bytes()),
            Self::Header(_) | Self::Bearer => value.trim_ascii().as_bytes().into(),
            _ => value.as_bytes().into(),
        }
    }

    /// Whether every client has the same value.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Global | Self::Route)
    }

    /// What a client is told that its request lacks.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Caller => "an authenticated caller".into(),
            Self::Attribute(name) => format!("an authenticated caller's {name}"),
            Self::Bearer => "a bearer token in the authorization header".into(),
            Self::Header(name) => format!("the {name} header"),
            Self::Cookie(name) => format!("the {name} cookie"),
            Self::Query(name) => format!("the {name} query parameter"),
            Self::Path(name) => format!("the {name} path parameter"),
            Self::Host => "a host".into(),
            Self::Ip | Self::Global | Self::Route | Self::App | Self::Custom(_) => {
                "a client identifier".into()
            }
        }
    }
}

pub(crate) fn check_header_name(name: &str) -> Result<(), ConfigError> {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    if name.is_empty() || !name.chars().all(is_token) {
        return Err(config_error(format!(
            "{name:?} is not a header name; use letters, digits and hyphens, as in \"x-api-key\""
        )));
    }
    Ok(())
}

/// Closures cannot be compared, so one equals nothing.
impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        !matches!(self, Self::Custom(_))
            && discriminant(self) == discriminant(other)
            && self.name() == other.name()
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Global => f.write_str("global"),
            Self::Caller => f.write_str("caller"),
            Self::Attribute(name) => write!(f, "caller:{name}"),
            Self::Bearer => f.write_str("bearer"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Path(name) => write!(f, "path:{name}"),
            Self::Host => f.write_str("host"),
            Self::Route => f.write_str("route"),
            Self::App => f.write_str("app"),
            Self::Custom(_) => f.write_str("custom"),
        }
    }
}
