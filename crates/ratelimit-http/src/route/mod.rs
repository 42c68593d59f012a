//! Route templates, and the requests that they match.

mod map;
mod target;
mod template;

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

pub(crate) use map::RouteMap;
pub(crate) use target::{Match, Target};
pub(crate) use template::Route;

/// A request's path in decoded segments. Empty ones are kept, since a parameter can match them.
type Path<'a> = SmallVec<[Cow<'a, [u8]>; 8]>;

fn split(path: &str) -> impl Iterator<Item = &str> {
    path.strip_prefix('/').unwrap_or(path).split('/')
}

fn decode(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(segment).into()
}
