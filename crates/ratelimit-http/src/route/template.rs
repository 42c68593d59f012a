use percent_encoding::{CONTROLS, utf8_percent_encode};
use ratelimit_redis::{ConfigError, internal::config_error};
use smallvec::SmallVec;

use super::path::{Path, decode, split};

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
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::read(text).map_err(|fault| config_error(format!("the route {text:?} {fault}")))
    }

    fn read(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it as \"GET /items/{id}\", \"/search\" or \"DELETE\"";
        let (method, template) = match *text.split_whitespace().collect::<Vec<_>>() {
            [path] if path.starts_with('/') => (None, path),
            [method, path] if path.starts_with('/') => (Some(method), path),
            [method] if !method.contains('/') => (Some(method), ""),
            [_] | [_, _] => return Err(format!("has no path that starts with /; {FORM}")),
            _ => return Err(format!("is not one method and one path; {FORM}")),
        };
        let method = method.map(|word| {
            METHODS
                .split(' ')
                .find(|known| known.eq_ignore_ascii_case(word))
                .ok_or_else(|| format!("has {word:?} where one HTTP method belongs; {FORM}"))
        });
        let segments = match template {
            "" => vec![Segment::Rest("".into())],
            path => split(path).map(Segment::parse).collect::<Result<_, _>>()?,
        };
        let route = Self {
            method: method.transpose()?,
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
        Ok(route)
    }

    pub(crate) fn template(&self) -> Option<&str> {
        (!self.template.is_empty()).then_some(&self.template)
    }

    pub(crate) fn has_parameter(&self, name: &str) -> bool {
        self.segments
            .iter()
            .any(|segment| segment.name() == Some(name))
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
        if let (Some(own), Some(other)) = (self.method, other.method)
            && own != other
            && !matches!(
                (own, other),
                ("GET", "HEAD" | "CONNECT") | ("HEAD" | "CONNECT", "GET")
            )
        {
            return false;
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
    pub(crate) fn shape(&self) -> (Option<&str>, Vec<u8>, Vec<&[u8]>) {
        let literals = self.segments.iter().filter_map(|segment| match segment {
            Segment::Literal { decoded, .. } => Some(&**decoded),
            _ => None,
        });
        (self.method, self.generality().0, literals.collect())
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
        let fits_as_sent = own().count() <= path.0.len()
            && path
                .0
                .iter()
                .enumerate()
                .all(|(at, sent)| match own().nth(at) {
                    Some(Segment::Literal { decoded, .. }) => **decoded == **sent,
                    Some(_) => true,
                    None => self.has_rest(),
                });
        let length = match segment {
            Segment::Rest(_) => usize::MAX,
            _ => 1,
        };
        let sent = path
            .0
            .iter()
            .filter(|sent| fits_as_sent || !sent.is_empty());
        let parts = sent
            .skip(index)
            .take(length)
            .filter(|part| !part.is_empty());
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
        let is_name = |name: &str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        let braced = text
            .strip_prefix('{')
            .and_then(|text| text.strip_suffix('}'));
        if let Some(name) = braced {
            return match name.strip_prefix('*') {
                Some(name) if is_name(name) => Ok(Self::Rest(name.into())),
                None if is_name(name) => Ok(Self::Parameter(name.into())),
                _ => Err(format!(
                    "has the parameter {text}; write {{name}} for one segment or {{*name}} for the rest, with no pattern"
                )),
            };
        }
        if let Some(name) = text.strip_prefix(':') {
            return Err(format!("has {text}; write a parameter as {{{name}}}"));
        }
        if text.contains(['{', '}']) {
            return Err(format!(
                "has {text}; a parameter is a whole segment in braces, such as {{id}}"
            ));
        }
        if text.contains('*') {
            let name = text.strip_prefix('*').filter(|name| is_name(name));
            return Err(format!(
                "has {text}; write the rest of a path as a last segment {{*{}}}",
                name.unwrap_or("rest")
            ));
        }
        if text.contains(['?', '#']) {
            return Err("has a query or a fragment; give the path alone".into());
        }
        Ok(match text {
            "" => Self::Empty,
            _ => Self::Literal {
                decoded: decode(text).into(),
                plain: utf8_percent_encode(text, CONTROLS).to_string().into(),
            },
        })
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Parameter(name) | Self::Rest(name) => Some(name),
            Self::Literal { .. } | Self::Empty => None,
        }
    }
}
