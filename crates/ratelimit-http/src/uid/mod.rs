mod format;
mod parse;
mod read;
mod source;
mod spell;

use std::{fmt, str::FromStr, sync::Arc};

use ratelimit_redis::ConfigError;
use smallvec::SmallVec;

use crate::RequestInfo;
pub use format::is_same_tier;
pub(crate) use format::{UidFormat, fold_case};
pub use parse::NamedUid;
pub(crate) use read::{Context, UidFault};
pub(crate) use source::{Source, check_header_name};
pub(crate) use spell::UidReader;

/// A uid as the limiter gets it. Addresses and most API keys fit without an allocation.
pub(crate) type UidBytes = SmallVec<[u8; 64]>;

/// Where a rule finds the uid: whom it counts a request against.
///
/// An empty value is missing. A header, cookie or query parameter that comes twice with different
/// values gets a 400, since the handler might believe the other one.
///
/// It parses from, and displays as, a policy file's spelling:
///
/// ```
/// # use ratelimit_http::Uid;
/// let per_route = Uid::ip().and(Uid::route());
/// assert_eq!(per_route.to_string(), "ip+route");
/// assert_eq!(Uid::caller().or(Uid::ip()).to_string(), "caller or ip");
/// ```
///
/// A client can send any header, cookie or token that it likes, and each new value gets a fresh
/// quota. Verify such values before the limiter, or add a rule by [`ip`](Self::ip).
#[derive(Clone)]
pub struct Uid {
    /// The first alternative whose sources are all present gives the uid.
    pub(crate) alternatives: Vec<Vec<Source>>,
}

impl Uid {
    /// The client's address. IPv6 addresses are grouped by
    /// [prefix](crate::Rule::ipv6_prefix). Behind a proxy, set
    /// [`trusted_proxies`](crate::Policy::trusted_proxies) or
    /// [`trusted_hops`](crate::Policy::trusted_hops).
    pub fn ip() -> Self {
        Self::of(Source::Ip)
    }

    /// One counter for everybody.
    pub fn global() -> Self {
        Self::of(Source::Global)
    }

    /// The id of the [`Caller`](crate::Caller).
    pub fn caller() -> Self {
        Self::of(Source::Caller)
    }

    /// An [attribute](crate::Caller::attribute) of the caller, such as its organisation.
    pub fn caller_attribute(name: impl Into<String>) -> Self {
        Self::of(Source::Attribute(name.into()))
    }

    /// The token in `Authorization: Bearer`.
    pub fn bearer() -> Self {
        Self::of(Source::Bearer)
    }

    /// A header's value.
    pub fn header(name: impl AsRef<str>) -> Self {
        Self::of(Source::Header(name.as_ref().to_ascii_lowercase()))
    }

    /// A cookie's value, decoded.
    pub fn cookie(name: impl Into<String>) -> Self {
        Self::of(Source::Cookie(name.into()))
    }

    /// A query parameter's value, decoded.
    pub fn query(name: impl Into<String>) -> Self {
        Self::of(Source::Query(name.into()))
    }

    /// A path parameter's value, decoded. Each of the rule's [routes](crate::Rule::routes) must
    /// have a parameter of this name; with a [fallback](Self::or) or
    /// [`IfMissing::Skip`](crate::IfMissing::Skip), one route is enough.
    pub fn path(name: impl Into<String>) -> Self {
        Self::of(Source::Path(name.into()))
    }

    /// The `Host` header or HTTP/2's `:authority`, in lower case, with no port and no final dot.
    pub fn host() -> Self {
        Self::of(Source::Host)
    }

    /// The matched template, such as `/items/{id}`: a counter for each endpoint. It is the
    /// router's template where there is one, and otherwise the rule's. Requests that match no
    /// template share the uid `*`.
    pub fn route() -> Self {
        Self::of(Source::Route)
    }

    /// The middleware ignores the rule. A handler finds the uid, in the body perhaps, and calls
    /// [`Gate::check`](crate::Gate::check).
    pub fn app() -> Self {
        Self::of(Source::App)
    }

    /// Whatever a closure finds in the request.
    ///
    /// The closure cannot return a borrow of the request, so copy a header, or a part of one, with
    /// `to_owned`:
    ///
    /// ```
    /// # use ratelimit_http::Uid;
    /// let tenant = Uid::custom(|request| {
    ///     let (tenant, _user) = request.header("x-account")?.split_once('/')?;
    ///     Some(tenant.to_owned())
    /// });
    /// ```
    pub fn custom<T: Into<Vec<u8>>>(
        find: impl Fn(&RequestInfo<'_>) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Source::Custom(Arc::new(move |request| {
            find(request).map(Into::into)
        })))
    }

    /// This uid if it is present, and otherwise `fallback`. The two never share a counter, even
    /// when their values are equal.
    #[must_use]
    pub fn or(mut self, fallback: Self) -> Self {
        self.alternatives.extend(fallback.alternatives);
        self
    }

    /// Both together: a counter for each pair of values.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let pairs = self.alternatives.iter().flat_map(|left| {
            other
                .alternatives
                .iter()
                .map(move |right| [&left[..], &right[..]].concat())
        });
        Self {
            alternatives: pairs.collect(),
        }
    }

    fn of(source: Source) -> Self {
        Self {
            alternatives: vec![vec![source]],
        }
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.alternatives.iter().flatten()
    }

    /// The source, unless there are several.
    pub(crate) fn single_source(&self) -> Option<&Source> {
        self.sources()
            .next()
            .filter(|_| self.sources().count() == 1)
    }

    pub(crate) fn has(&self, wanted: &Source) -> bool {
        self.sources().any(|source| source == wanted)
    }

    /// Whether a request without this source has no uid.
    pub(crate) fn needs(&self, source: &Source) -> bool {
        self.alternatives.iter().all(|one| one.contains(source))
    }

    pub(crate) fn parse_with<E>(
        text: &str,
        source: impl Fn(&str) -> Result<Source, E>,
    ) -> Result<Self, E> {
        let together = |text: &str| text.split('+').map(&source).collect();
        let alternatives = text.split(" or ").map(together).collect::<Result<_, _>>()?;
        Ok(Self { alternatives })
    }
}

fn label(sources: &[Source]) -> String {
    let names: Vec<_> = sources.iter().map(Source::to_string).collect();
    names.join("+")
}

impl FromStr for Uid {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse_with(text, Source::parse)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<_> = self.alternatives.iter().map(|one| label(one)).collect();
        f.pad(&labels.join(" or "))
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Uid({self})")
    }
}
