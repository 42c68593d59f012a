//! Spells the uid that reaches the limiter. Stored counters depend on this spelling.

use super::{Context, Source, Uid, UidBytes, UidFault, UidFormat, label};

use crate::client_ip::{parse_address, unwrap_ipv4};

/// A [`Uid`] made ready for requests.
pub(crate) struct UidReader {
    alternatives: Vec<Alternative>,
    pub(super) format: UidFormat,
}

struct Alternative {
    sources: Vec<Source>,
    /// `LABEL=`, which no other alternative's starts with.
    prefix: Vec<u8>,
}

impl UidReader {
    pub(crate) fn new(uid: &Uid, format: UidFormat) -> Self {
        let labels: Vec<_> = uid.alternatives.iter().map(|one| label(one)).collect();
        let alternatives = uid.alternatives.iter().enumerate().map(|(index, sources)| {
            let label = &labels[index];
            // All closures have the same label.
            let prefix = if labels[..index].contains(label) {
                format!("{label},{index}=")
            } else {
                format!("{label}=")
            };
            Alternative {
                sources: sources.clone(),
                prefix: prefix.into(),
            }
        });
        Self {
            alternatives: alternatives.collect(),
            format,
        }
    }

    pub(crate) fn read(&self, context: &Context<'_, '_>) -> Result<UidBytes, UidFault> {
        for (index, alternative) in self.alternatives.iter().enumerate() {
            let mut uid = alternative.read(context, self.format)?;
            if !uid.is_empty() {
                self.add_label(index, &mut uid);
                return Ok(uid);
            }
        }
        Err(UidFault::Missing)
    }

    /// The uid of a request that has `values` for the sources of one alternative. It is empty if
    /// one of them counts as missing.
    pub(super) fn spell(&self, index: usize, values: &[String]) -> UidBytes {
        let sources = self.alternatives[index].sources.iter();
        let parts = sources.zip(values).map(|(source, value)| {
            let value = UidBytes::from_slice(&source.normalize(value));
            Ok(self.format.text(source, value))
        });
        let mut uid = join(parts).unwrap_or_default();
        if !uid.is_empty() {
            self.add_label(index, &mut uid);
        }
        uid
    }

    /// The uid for a value that a handler supplies. With several sources it is already a whole uid,
    /// whose labels and escapes must stay as they are.
    pub(crate) fn supplied(&self, value: &[u8]) -> UidBytes {
        let address = || parse_address(str::from_utf8(value).ok()?);
        let ([Alternative { sources, .. }], value) =
            (&self.alternatives[..], UidBytes::from_slice(value))
        else {
            return UidBytes::from_slice(value);
        };
        match &sources[..] {
            [Source::Ip] => address().map_or(value, |ip| self.format.address(unwrap_ipv4(ip))),
            [source] => self.format.text(source, value),
            _ => value,
        }
    }

    /// Those of each alternative.
    pub(super) fn sources(&self) -> impl Iterator<Item = &[Source]> {
        self.alternatives.iter().map(|one| &*one.sources)
    }

    fn add_label(&self, index: usize, uid: &mut UidBytes) {
        if index > 0 || self.looks_labelled(uid) {
            uid.insert_from_slice(0, &self.alternatives[index].prefix);
        }
    }

    fn looks_labelled(&self, value: &[u8]) -> bool {
        self.alternatives.len() > 1
            && self
                .alternatives
                .iter()
                .any(|other| value.starts_with(&other.prefix))
    }

    /// What a request must have, for a client to read.
    pub(crate) fn needs(&self) -> String {
        let alternatives = self.alternatives.iter().map(|alternative| {
            let needed = alternative
                .sources
                .iter()
                .filter(|one| !one.is_always_present());
            needed
                .map(Source::describe)
                .collect::<Vec<_>>()
                .join(" and ")
        });
        alternatives.collect::<Vec<_>>().join(", or ")
    }
}

impl Alternative {
    /// Gives an empty uid if any source is missing.
    fn read(&self, context: &Context<'_, '_>, format: UidFormat) -> Result<UidBytes, UidFault> {
        join(
            self.sources
                .iter()
                .map(|source| source.read(context, format)),
        )
    }
}

/// One value as it is, or several escaped and joined by `+`. It is empty if any value is.
fn join(
    mut parts: impl ExactSizeIterator<Item = Result<UidBytes, UidFault>>,
) -> Result<UidBytes, UidFault> {
    if parts.len() == 1 {
        return parts.next().unwrap_or(Err(UidFault::Missing));
    }
    let mut uid = UidBytes::new();
    for part in parts {
        let part = part?;
        if part.is_empty() {
            return Ok(part);
        }
        if !uid.is_empty() {
            uid.push(b'+');
        }
        for byte in part {
            match byte {
                b'+' => uid.extend_from_slice(b"%2B"),
                b'%' => uid.extend_from_slice(b"%25"),
                _ => uid.push(byte),
            }
        }
    }
    Ok(uid)
}
