//! Names a uid without showing it.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ratelimit_core::{ConfigError, internal::config_error};

use crate::uid::digest::Digest;

/// Stands for a uid without showing it, as in [`Limiter::top`](crate::Limiter::top).
///
/// It is written as `@` and 22 characters, which are the digest in the uid's Redis keys. It stays
/// valid for as long as the limiter's [secret](crate::LimiterBuilder::secret) stays the same.
///
/// ```
/// # use ratelimit_redis::{Limit, Limiter, Quota, UidHandle};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let limiter = Limiter::memory();
/// let api = Limit::new("api", Quota::per_day(10));
/// assert!(limiter.check(&api, "ada").await?.is_allowed());
///
/// let handle: UidHandle = limiter.handle("ada").to_string().parse()?;
/// assert_eq!(limiter.peek(&api, handle).await?.remaining(), 9);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UidHandle(pub(crate) Digest);

impl fmt::Display for UidHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // 16 bytes always take 22 characters.
        let mut text = [b'@'; 23];
        _ = URL_SAFE_NO_PAD.encode_slice(self.0.0, &mut text[1..]);
        f.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for UidHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UidHandle({self})")
    }
}

impl FromStr for UidHandle {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let digits = text.strip_prefix('@').filter(|digits| digits.len() == 22);
        let bytes = digits.and_then(|digits| URL_SAFE_NO_PAD.decode(digits).ok());
        let digest = bytes.and_then(|bytes| bytes.try_into().ok());
        digest.map(|bytes| Self(Digest(bytes))).ok_or_else(|| {
            // The text may be a uid, so it is not repeated.
            config_error("this is not a handle; copy the @ and all 22 characters that follow it")
        })
    }
}

/// A uid, which is anything that is `AsRef<[u8]>`, or a [`UidHandle`].
///
/// Text is always a uid, even if it looks like a handle, so a client cannot pass as another.
///
/// This trait is sealed. For a type of your own, implement `AsRef<[u8]>`.
#[diagnostic::on_unimplemented(note = "pass a uid as text or bytes, or pass a `UidHandle`")]
pub trait UidOrHandle: sealed::Sealed {
    #[doc(hidden)]
    fn as_uid(&self) -> UidRef<'_>;
}

mod sealed {
    pub trait Sealed {}

    impl<T: AsRef<[u8]>> Sealed for T {}
    impl Sealed for super::UidHandle {}
    impl Sealed for super::UidRef<'_> {}
}

/// A borrowed [`UidOrHandle`].
#[derive(Clone, Copy)]
pub enum UidRef<'a> {
    /// The uid itself.
    Bytes(&'a [u8]),
    /// Its digest.
    Handle(UidHandle),
}

impl<T: AsRef<[u8]>> UidOrHandle for T {
    fn as_uid(&self) -> UidRef<'_> {
        UidRef::Bytes(self.as_ref())
    }
}

impl UidOrHandle for UidHandle {
    fn as_uid(&self) -> UidRef<'_> {
        UidRef::Handle(*self)
    }
}

impl UidOrHandle for UidRef<'_> {
    fn as_uid(&self) -> UidRef<'_> {
        *self
    }
}

// A uid may be an API key.
impl fmt::Debug for UidRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UidRef").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_handle_parses() {
        let handle = UidHandle(Digest([0xfb; 16]));
        let text = handle.to_string();
        assert_eq!(text.parse(), Ok(handle));
        for other in [&text[1..], &text[..22], &format!("{text}A"), "@ada", "@é"] {
            assert!(other.parse::<UidHandle>().is_err(), "{other}");
        }
    }
}
