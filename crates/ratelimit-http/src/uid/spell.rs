//! Spells the uid that reaches the limiter. Stored counters depend on this spelling.

use super::{Context, Source, Uid, UidBytes, UidFault, UidFormat, label};
use crate::client_ip::{parse_address, unwrap_ipv4};

/// A [`Uid`] made ready for requests.
pub(crate) struct UidReader {
    pub(super) alternatives: Vec<Vec<Source>>,
    /// `LABEL=` for each alternative. None starts with another.
    prefixes: Vec<Vec<u8>>,
    pub(super) format: UidFormat,
}

impl UidReader {
    pub(crate) fn new(uid: &Uid, format: UidFormat) -> Self {
        let labels = Vec::from_iter(uid.alternatives.iter().map(|one| label(one)));
        // All closures have the same label.
        let prefix = |(index, label)| match labels[..index].contains(label) {
            true => format!("{label},{index}=").into(),
            false => format!("{label}=").into(),
        };
        Self {
            alternatives: uid.alternatives.clone(),
            prefixes: labels.iter().enumerate().map(prefix).collect(),
            format,
        }
    }

    pub(crate) fn read(&self, context: &Context<'_, '_>) -> Result<UidBytes, UidFault> {
        for (index, sources) in self.alternatives.iter().enumerate() {
            let mut uid = join(sources.iter().map(|one| one.read(context, self.format)))?;
            if !uid.is_empty() {
                self.add_label(index, &mut uid);
                return Ok(uid);
            }
        }
        Err(UidFault::Missing)
    }

    /// The uid for a value that a handler supplies. With several sources it is already a whole uid,
    /// whose labels and escapes must stay as they are.
    pub(crate) fn supplied(&self, value: &[u8]) -> UidBytes {
        let address = || parse_address(str::from_utf8(value).ok()?);
        let source = match &self.alternatives[..] {
            [sources] => sources.first().filter(|_| sources.len() == 1),
            _ => None,
        };
        let value = UidBytes::from_slice(value);
        match source {
            Some(Source::Ip) => address().map_or(value, |ip| self.format.address(unwrap_ipv4(ip))),
            Some(source) => self.format.text(source, value),
            None => value,
        }
    }

    /// The first alternative has no label, unless its value could be taken for one.
    #[inline]
    pub(super) fn add_label(&self, index: usize, uid: &mut UidBytes) {
        let looks_labelled = || self.prefixes.iter().any(|prefix| uid.starts_with(prefix));
        if index > 0 || (self.prefixes.len() > 1 && looks_labelled()) {
            uid.insert_from_slice(0, &self.prefixes[index]);
        }
    }

    /// What a request must have, for a client to read.
    pub(crate) fn needs(&self) -> String {
        let describe = |sources: &Vec<Source>| {
            let needed = sources.iter().filter(|one| !one.is_always_present());
            Vec::from_iter(needed.map(Source::describe)).join(" and ")
        };
        Vec::from_iter(self.alternatives.iter().map(describe)).join(", or ")
    }
}

/// One value as it is, or several escaped and joined by `+`. It is empty if any value is.
pub(super) fn join<E>(
    mut parts: impl ExactSizeIterator<Item = Result<UidBytes, E>>,
) -> Result<UidBytes, E> {
    if parts.len() == 1 {
        return parts.next().unwrap_or_else(|| Ok(UidBytes::new()));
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
