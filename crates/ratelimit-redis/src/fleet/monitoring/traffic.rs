//! One rule's checks and refusals by uid, and the text in which they are published.
//!
//! Tabs separate the columns of a line. A reader skips the lines and columns that it does not know.
//!
//! ```text
//! rule      NAME   shadow or enforce
//! checks    TOTAL  ERROR
//! HANDLE    COUNT  WEIGHT  [NAME]
//! refusals  TOTAL  ERROR
//! HANDLE    COUNT  WEIGHT  [NAME]
//! ```

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::sketch::{Entry, Sketch};
use crate::{Limit, UidHandle};

/// With this many entries no count is off by more than 1/129 of the total, which is under 1%.
const PUBLISHED_ENTRIES: usize = 128;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(crate) struct Traffic {
    pub(super) rule: Box<str>,
    pub(super) is_shadow: bool,
    pub(crate) checks: Sketch,
    pub(crate) refusals: Sketch,
}

impl Traffic {
    pub(crate) fn of(limit: &Limit) -> Self {
        Self::new(limit.name(), limit.is_shadow())
    }

    pub(super) fn new(rule: &str, is_shadow: bool) -> Self {
        Self {
            rule: rule.into(),
            is_shadow,
            checks: Sketch::default(),
            refusals: Sketch::default(),
        }
    }

    /// Adds the same rule's later traffic.
    pub(crate) fn merge(&mut self, later: Self) {
        self.is_shadow = later.is_shadow;
        self.checks.merge(later.checks);
        self.refusals.merge(later.refusals);
    }

    /// Reads the traffic of any number of rules.
    pub(super) fn parse_all(text: &str) -> Vec<Self> {
        let (mut rules, mut list) = (Vec::new(), "");
        for line in text.lines() {
            let columns: Vec<_> = line.split('\t').collect();
            if let ["rule", name, mode, ..] = columns[..] {
                rules.push(Self::new(name, mode == "shadow"));
            }
            if !line.starts_with('@') {
                list = columns[0];
            }
            let sketch = match (rules.last_mut(), list) {
                (Some(rule), "checks") => &mut rule.checks,
                (Some(rule), "refusals") => &mut rule.refusals,
                _ => continue,
            };
            parse_line(&columns, sketch);
        }
        rules
    }
}

fn parse_line(columns: &[&str], sketch: &mut Sketch) -> Option<()> {
    let [first, count, other, rest @ ..] = columns else {
        return None;
    };
    let (count, other) = (count.parse().ok()?, other.parse().ok()?);
    if !first.starts_with('@') {
        (sketch.total, sketch.error) = (count, other);
        return Some(());
    }
    let UidHandle(uid) = first.parse().ok()?;
    let weight = other;
    sketch.entries.insert(uid, Entry { count, weight });
    if let Some(name) = rest.first().filter(|name| !name.is_empty()) {
        sketch.names.insert(uid, percent_decode_str(name).collect());
    }
    Some(())
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.is_shadow { "shadow" } else { "enforce" };
        writeln!(f, "rule\t{}\t{mode}", self.rule)?;
        for (list, sketch) in [("checks", &self.checks), ("refusals", &self.refusals)] {
            let cutoff = sketch.cutoff(PUBLISHED_ENTRIES);
            writeln!(f, "{list}\t{}\t{}", sketch.total, sketch.error + cutoff)?;
            for (uid, entry) in sketch.entries.iter().filter(|(_, e)| e.weight > cutoff) {
                let (handle, weight) = (UidHandle(*uid), entry.weight - cutoff);
                let name = percent_encode(sketch.names.get(uid).map_or(&[], |name| name), ESCAPED);
                writeln!(f, "{handle}\t{}\t{weight}\t{name}", entry.count)?;
            }
        }
        Ok(())
    }
}
