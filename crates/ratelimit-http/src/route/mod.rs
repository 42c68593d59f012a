//! Route templates, and the requests that they match.

mod map;
mod path;
mod target;
mod template;

pub(crate) use map::RouteMap;
pub(crate) use target::{Match, Target};
pub(crate) use template::Route;
