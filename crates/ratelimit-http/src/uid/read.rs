//! Reads one source's value from a request.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::{Source, UidBytes, UidFormat};
use crate::{RequestInfo, route::Match};

/// Why a request has no uid.
#[derive(Debug, Clone)]
pub(crate) enum UidFault {
    Missing,
    /// It is missing from a CORS preflight, with which a browser sends no credentials.
    Preflight,

    /// A source has several values. The text describes the source to the client.
    Ambiguous(String),
    NoAddress,
}

/// A request, and what the rule adds to it.
pub(crate) struct Context<'r, 'a> {
    pub(crate) request: &'r RequestInfo<'a>,
    /// The most specific of the rule's routes that matched.
    pub(crate) route: Option<Match<'r>>,
}

impl Source {
    /// The value that all occurrences agree on. A missing value is empty.
    #[inline(always)]
    pub(super) fn read(
        &self,
        from: &Context<'_, '_>,
        format: UidFormat,
    ) -> Result<UidBytes, UidFault> {
        if let Self::Ip = self {
            return match from.request.client_ip() {
                Some(ip) => Ok(format.address(ip)),
                None if from.request.view.may_lack_address() => Ok(UidBytes::new()),
                None => Err(UidFault::NoAddress),
            };
        }
        let (mut first, mut all_agree) = (None::<UidBytes>, true);
        self.for_each_value(from, |value| match &first {
            None => first = Some(UidBytes::from_slice(value)),
            Some(first) => all_agree &= **first == *value,
        });
        if !all_agree {
            return Err(UidFault::Ambiguous(self.describe()));
        }
        Ok(format.text(self, first.unwrap_or_default()))
    }

    /// Calls `found` for each occurrence of the source in the request. An address is not text, so
    /// `ip` has none.
    pub(crate) fn for_each_value(&self, from: &Context<'_, '_>, mut found: impl FnMut(&[u8])) {
        let (request, view) = (from.request, from.request.view);
        match self {
            Self::App | Self::Ip => {}
            Self::Global => found(b"global"),
            Self::Caller => {
                request.was_read.caller.set(true);
                if let Some(caller) = request.caller() {
                    found(caller.id().as_bytes());
                }
            }
            Self::Attribute(name) => {
                request.was_read.caller.set(true);
                if let Some(value) = request
                    .caller()
                    .and_then(|caller| caller.get_attribute(name))
                {
                    found(value.as_bytes());
                }
            }
            Self::Route => {
                request.was_read.route.set(true);
                let (of_router, of_rule) = (
                    view.template(),
                    from.route.and_then(|found| found.route.template()),
                );
                found(of_router.as_deref().or(of_rule).unwrap_or("*").as_bytes());
            }
            Self::Path(name) => {
                if let Some(Match { route, is_nested }) = from.route
                    && let Some(path) = request.target.segments(is_nested)
                {
                    let mut value = UidBytes::new();
                    route.capture(name, path, &mut value);
                    found(&value);
                }
            }
            Self::Custom(find) => found(&find(request).unwrap_or_default()),
            Self::Host => request.hosts().for_each(|host| found(&host)),
            Self::Header(name) => {
                for line in request.header_lines(name) {
                    found(line.trim_ascii());
                }
            }
            Self::Bearer => {
                for line in view.headers("authorization") {
                    found(bearer_token(line));
                }
            }
            Self::Query(name) => {
                for value in request.query_values(name) {
                    found(value.as_bytes());
                }
            }
            Self::Cookie(name) => view
                .headers("cookie")
                .into_iter()
                .flat_map(|line| line.split(|byte| *byte == b';'))
                .filter_map(|pair| cookie_value(pair, name))
                .for_each(|value| found(&value)),
        }
    }
}

fn bearer_token(line: &[u8]) -> &[u8] {
    match line.trim_ascii().split_at_checked("bearer".len()) {
        Some((scheme, [b' ' | b'\t', token @ ..])) if scheme.eq_ignore_ascii_case(b"bearer") => {
            token.trim_ascii()
        }
        _ => b"",
    }
}

/// Cookie libraries undo escapes and quotes, so those must not make a new uid.
fn cookie_value<'a>(pair: &'a [u8], name: &str) -> Option<Cow<'a, [u8]>> {
    let (key, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
    let value = match value[1..].trim_ascii() {
        [b'"', value @ .., b'"'] | value => value,
    };
    percent_decode(key.trim_ascii())
        .eq(name.bytes())
        .then(|| percent_decode(value).into())
}
