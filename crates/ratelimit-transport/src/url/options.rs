//! What a Redis URL says besides where to connect: its query, with the login and the database.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::Credentials;

const NAMES: &str =
    "db, user, pass, sentinel_username, sentinel_password, tls_ca, tls_cert or tls_key";

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) login: Credentials,
    pub(crate) sentinel_login: Credentials,
    pub(crate) database: u32,
    pub(crate) is_tls: bool,
    /// Whether any certificate is accepted.
    pub(crate) skips_verification: bool,
    pub(crate) tls_ca: Option<PathBuf>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
}

impl Options {
    pub(super) fn new(login: Credentials, is_tls: bool) -> Self {
        Self {
            login,
            sentinel_login: Credentials::new("", ""),
            database: 0,
            is_tls,
            skips_verification: false,
            tls_ca: None,
            tls_cert: None,
            tls_key: None,
        }
    }

    pub(super) fn read_query(&mut self, query: &str) -> Result<(), String> {
        let mut follows_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // Without `=`, it may be the rest of a password that holds `&`, so it is not shown.
            let (key, value) = pair.split_once('=').ok_or(
                "has an option without a value; write NAME=VALUE, and & in a value as %26",
            )?;
            let outcome = self.set(key, decode(value)?);
            if outcome.is_err() && follows_password {
                return Err(
                    "has a bad option after a password; write & in a password as %26".into(),
                );
            }
            outcome?;
            follows_password = is_password(key);
        }
        Ok(())
    }

    /// Besides its own names it takes those of other clients, which providers put in their URLs.
    pub(super) fn set(&mut self, key: &str, value: String) -> Result<(), String> {
        match key {
            "db" => {
                let mistake = format!("has the database {value:?}; use a number, such as 0");
                self.database = value.parse().map_err(|_| mistake)?;
            }
            "user" | "username" => self.login.user = value,
            "pass" | "password" => self.login.password = value,
            "sentinel_username" => self.sentinel_login.user = value,
            "sentinel_password" => self.sentinel_login.password = value,
            "tls_ca" | "ssl_ca_certs" => self.tls_ca = Some(value.into()),
            "tls_cert" | "ssl_certfile" => self.tls_cert = Some(value.into()),
            "tls_key" | "ssl_keyfile" => self.tls_key = Some(value.into()),
            "ssl" | "tls" => {
                let is_tls = boolean(key, &value)?;
                if self.is_tls && !is_tls {
                    return Err(format!("asks for TLS and has {key}={value}; remove one"));
                }
                self.is_tls = is_tls;
            }
            "skip_verify" => self.skips_verification = boolean(key, &value)?,
            "ssl_cert_reqs" => {
                self.skips_verification = match value.to_ascii_lowercase().as_str() {
                    "none" | "cert_none" => true,
                    // A server always has a certificate, so an optional one is verified too.
                    "required" | "cert_required" | "optional" | "cert_optional" => false,
                    _ => return Err(format!("has {key}={value:?}; use required or none")),
                };
            }
            // Both IP versions are tried anyway, and the limiter picks its own RESP version.
            "family" | "protocol" => {}
            _ => {
                return Err(format!(
                    "has the unknown option {key:?}; remove it, or use {NAMES}"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), &'static str> {
        let has_tls_files = self.tls_ca.is_some() || self.tls_cert.is_some();
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            Err("has only one of tls_cert and tls_key; give both")
        } else if !self.is_tls && (has_tls_files || self.skips_verification) {
            Err("has TLS options but no TLS; start it with rediss")
        } else if self.skips_verification && self.tls_ca.is_some() {
            Err("has tls_ca but turns verification off; remove one")
        } else {
            Ok(())
        }
    }
}

pub(super) fn is_password(key: &str) -> bool {
    matches!(key, "pass" | "password" | "sentinel_password")
}

pub(super) fn decode(text: &str) -> Result<String, &'static str> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into()),
        Err(_) => Err("has a % escape that is not UTF-8; write % itself as %25"),
    }
}

fn boolean(key: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("has {key}={value:?}; use true or false")),
    }
}
