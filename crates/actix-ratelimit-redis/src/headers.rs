use std::{borrow::Cow, cell::RefCell};

use actix_web::http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use ratelimit_http::internal::ResponseHeaders;

// The methods are inlined so that each name is matched at compile time.
pub(crate) struct Headers<'a>(pub(crate) &'a mut HeaderMap);

impl ResponseHeaders for Headers<'_> {
    #[inline(always)]
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.0.get(header_name(name)).map(HeaderValue::as_bytes)
    }

    #[inline(always)]
    fn put(&mut self, name: &'static str, value: Cow<'_, str>, replace: bool) {
        match header_value(name, value) {
            Some(value) if replace => _ = self.0.insert(header_name(name), value),
            Some(value) => self.0.append(header_name(name), value),
            None => {}
        }
    }

    #[inline(always)]
    fn set_static(&mut self, name: &'static str, value: &'static str) {
        let value = HeaderValue::from_static(value);
        self.0.insert(header_name(name), value);
    }

    fn set_named(&mut self, name: &str, value: &str, replace: bool) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_str(value))
            && (replace || !self.0.contains_key(&name))
        {
            self.0.insert(name, value);
        }
    }
}

/// `HeaderName::from_static` checks its text on each call, so the default style's names are checked
/// at compile time.
#[inline(always)]
fn header_name(name: &'static str) -> HeaderName {
    match name {
        "ratelimit" => const { HeaderName::from_static("ratelimit") },
        "ratelimit-policy" => const { HeaderName::from_static("ratelimit-policy") },
        "retry-after" => RETRY_AFTER,
        "content-type" => CONTENT_TYPE,
        _ => HeaderName::from_static(name),
    }
}

/// `RateLimit-Policy` is mostly the same from one response to the next, so each thread reuses its
/// last one. A clone needs no allocation and no validation.
#[inline(always)]
fn header_value(name: &'static str, value: Cow<'_, str>) -> Option<HeaderValue> {
    thread_local! {
        static LAST_POLICY: RefCell<HeaderValue> = const { RefCell::new(HeaderValue::from_static("")) };
    }
    if name != "ratelimit-policy" {
        return value.into_owned().try_into().ok();
    }
    LAST_POLICY.with_borrow_mut(|last| {
        if last.as_bytes() != value.as_bytes() {
            *last = HeaderValue::from_str(&value).ok()?;
        }
        Some(last.clone())
    })
}
