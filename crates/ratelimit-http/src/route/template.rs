use std::{borrow::Cow, hash::Hash};

use percent_encoding::{CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;

use super::{Path, decode, split};
use crate::flaw::flaw;

/// A closed list, so that a misspelt method is an error and not a rule that never applies.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS CONNECT TRACE QUERY PURGE SEARCH \
    REPORT PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK LINK UNLINK";

/// A method, a path template, or both: `DELETE`, `/items/{id}`, `GET /files/{*rest}`.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    pub(super) method: Option<&'static str>,
    /// The path as written. It is empty for a bare method.
    template: Box<str>,
    pub(super) segments: Vec<Segment>,
}

#[derive(Debug, Clone)]
pub(super) enum Segment {
    Literal {
        decoded: Box<[u8]>,
        /// How a client ordinarily sends it.
        plain: Box<str>,
    },
    /// Nothing between two slashes, or after the last one.
    Empty,
    Parameter(Box<str>),
    Rest(Box<str>),
}

impl Route {
    /// An error completes a sentence that starts with the route.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it as \"GET /items/{id}\", \"/search\" or \"DELETE\"";
        let (method, template) = match *text.split_whitespace().collect::<Vec<_>>() {
            [path] if path.starts_with('/') => (None, path),
            [method, path] if path.starts_with('/') => (Some(method), path),
            [method] if !method.contains('/') => (Some(method), ""),
            [_] | [_, _] => return Err(format!("has no path that starts with /; {FORM}")),
            _ => return Err(format!("is not one method and one path; {FORM}")),
        };
        let known = |word| {
            let known = METHODS
                .split(' ')
                .find(|one| one.eq_ignore_ascii_case(word));
            known.ok_or_else(|| format!("has {word:?} where one HTTP method belongs; {FORM}"))
        };
        let segments = match template {
            "" => vec![Segment::Rest("".into())],
            path => split(path).map(Segment::parse).collect::<Result<_, _>>()?,
        };
        let route = Self {
            method: method.map(known).transpose()?,
            template: template.into(),
            segments,
        };
        for (index, segment) in route.segments.iter().enumerate() {
            let later = &route.segments[index + 1..];
            if matches!(segment, Segment::Rest(_)) && !later.is_empty() {
                return Err("goes on after its {*rest} parameter; put that last".into());
            }
            if let Some(name) = segment.name()
                && later.iter().any(|other| other.name() == Some(name))
            {
                return Err(format!("has two parameters named {name:?}; rename one"));
            }
        }
        flaw(text).map_or(Ok(route), |flaw| Err(flaw.into()))
    }

    pub(crate) fn template(&self) -> Option<&str> {
        (!self.template.is_empty()).then_some(&self.template)
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.segments.iter().any(|one| one.name() == Some(name))
    }

    pub(crate) fn starts_with(&self, literal: &str) -> bool {
        matches!(self.segments.first(), Some(Segment::Literal { plain, .. }) if **plain == *literal)
    }

    pub(super) fn has_rest(&self) -> bool {
        matches!(self.segments.last(), Some(Segment::Rest(_)))
    }

    /// The template, as a client would send it if it were a path.
    pub(super) fn example_path(&self) -> String {
        utf8_percent_encode(self.template().unwrap_or("/{*rest}"), CONTROLS).to_string()
    }

    /// Whether some request matches both routes.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match self.method.zip(other.method) {
            Some(("GET", "HEAD" | "CONNECT") | ("HEAD" | "CONNECT", "GET")) => {}
            Some((own, other)) if own != other => return false,
            _ => {}
        }
        let (mut own, mut other) = (self.filled_segments(), other.filled_segments());
        loop {
            match (own.next(), other.next()) {
                (Some(Segment::Rest(_)), _) | (_, Some(Segment::Rest(_))) | (None, None) => {
                    return true;
                }
                (None, _) | (_, None) => return false,
                (
                    Some(Segment::Literal { decoded: own, .. }),
                    Some(Segment::Literal { decoded: other, .. }),
                ) if own != other => return false,
                _ => {}
            }
        }
    }

    fn filled_segments(&self) -> impl Iterator<Item = &Segment> {
        let segments = self.segments.iter();
        segments.filter(|segment| !matches!(segment, Segment::Empty))
    }

    /// Sorts the more specific of two overlapping routes first. The path decides, from the left;
    /// then the method.
    pub(crate) fn generality(&self) -> (Vec<u8>, u8) {
        let path = self.segments.iter().filter_map(|segment| match segment {
            Segment::Empty => None,
            Segment::Literal { .. } => Some(0),
            Segment::Parameter(_) => Some(1),
            Segment::Rest(_) => Some(2 + u8::from(self.template.is_empty())),
        });
        let method = self.method.map_or(2, |method| u8::from(method == "GET"));
        (path.collect(), method)
    }

    /// Equal for two routes that match the same requests.
    pub(crate) fn shape(&self) -> impl Hash + Eq + use<> {
        let literals = self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal { decoded, .. } => Some(decoded.clone()),
            _ => None,
        });
        (self.method, self.generality().0, Vec::from_iter(literals))
    }

    /// Whether a path is this route in its one ordinary spelling. Another spelling may reach
    /// another handler, or be resolved to another path further on.
    pub(crate) fn is_spelled_by(&self, path: &str) -> bool {
        let has_dot_dot = |sent: &str| {
            decode(sent)
                .split(|byte| matches!(byte, b'/' | b'\\'))
                .any(|part| part == b"..")
        };
        let mut sent = split(path);
        for segment in &self.segments {
            let Some(next) = sent.next() else {
                return false;
            };
            let fits = match segment {
                Segment::Literal { plain, .. } => **plain == *next,
                Segment::Empty => next.is_empty(),
                Segment::Parameter(_) => !next.is_empty() && !has_dot_dot(next),
                Segment::Rest(_) => return !has_dot_dot(next) && !sent.any(has_dot_dot),
            };
            if !fits {
                return false;
            }
        }
        sent.next().is_none()
    }

    /// Appends a parameter's decoded value, given a path that this route matches.
    pub(crate) fn capture(&self, name: &str, path: &Path<'_>, value: &mut SmallVec<[u8; 64]>) {
        let own = || self.filled_segments();
        let Some((index, segment)) = own().enumerate().find(|(_, own)| own.name() == Some(name))
        else {
            return;
        };
        // If the path fits as it stands, then a router gives an empty segment to a parameter.
        let fits = |(at, sent): (usize, &Cow<'_, [u8]>)| match own().nth(at) {
            Some(Segment::Literal { decoded, .. }) => **decoded == **sent,
            segment => segment.is_some() || self.has_rest(),
        };
        let fits_as_sent = own().count() <= path.len() && path.iter().enumerate().all(fits);
        let length = match segment {
            Segment::Rest(_) => usize::MAX,
            _ => 1,
        };
        let sent = path.iter().filter(|sent| fits_as_sent || !sent.is_empty());
        let parts = sent.skip(index).take(length).filter(|one| !one.is_empty());
        for (at, part) in parts.enumerate() {
            if at > 0 {
                value.push(b'/');
            }
            value.extend_from_slice(part);
        }
    }
}

impl Segment {
    fn parse(text: &str) -> Result<Self, String> {
        let is_in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
        let is_name = |name: &&str| !name.is_empty() && name.chars().all(is_in_name);
        let braced = (text.strip_prefix('{')).and_then(|text| text.strip_suffix('}'));
        let rest = braced.and_then(|name| name.strip_prefix('*'));
        let remedy = if let Some(name) = rest.filter(is_name) {
            return Ok(Self::Rest(name.into()));
        } else if let Some(name) = braced.filter(is_name) {
            return Ok(Self::Parameter(name.into()));
        } else if braced.is_some() {
            "write {name} for one segment or {*name} for the rest, with no pattern".into()
        } else if let Some(name) = text.strip_prefix(':') {
            format!("write a parameter as {{{name}}}")
        } else if text.contains(['{', '}']) {
            "a parameter is a whole segment in braces, such as {id}".into()
        } else if text.contains('*') {
            let name = text.strip_prefix('*').filter(is_name).unwrap_or("rest");
            format!("write the rest of a path as a last segment {{*{name}}}")
        } else if text.contains(['?', '#']) {
            "give the path alone, with no query or fragment".into()
        } else if let Some(remedy) = foreign_syntax(text) {
            format!(
                "that would match only as plain text, so {remedy}. If the path has such a character, write its percent escape"
            )
        } else if text.is_empty() {
            return Ok(Self::Empty);
        } else {
            return Ok(Self::Literal {
                decoded: decode(text).into(),
                plain: utf8_percent_encode(text, CONTROLS).to_string().into(),
            });
        };
        Err(format!("has {text}; {remedy}"))
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Parameter(name) | Self::Rest(name) => Some(name),
            Self::Literal { .. } | Self::Empty => None,
        }
    }
}

/// The remedy for a segment that is written as for another router.
fn foreign_syntax(text: &str) -> Option<&'static str> {
    let is_pattern = text.contains(['^', '\\', '|']) || text.contains(".+");
    Some(if text.contains(['<', '>', '[', ']']) || text == "..." {
        "write a parameter as {id}, or the rest of a path as {*rest}"
    } else if is_pattern || text.starts_with('(') || text.ends_with('$') {
        "write a parameter as {id}, with no regular expression"
    } else if text.ends_with([',', ';']) {
        "list each route in quotes of its own"
    } else if matches!(text, "." | "..") {
        "write the path that it leads to"
    } else {
        return None;
    })
}
