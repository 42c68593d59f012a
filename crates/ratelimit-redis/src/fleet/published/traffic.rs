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

use std::fmt::Write;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::sketch::{Entry, Sketch};
use crate::UidHandle;

/// About how long a line is, without a name.
const LINE_BYTES: usize = 32;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(super) struct Traffic {
    pub(super) rule: Box<str>,
    pub(super) is_shadow: bool,
    pub(super) checks: Sketch,
    pub(super) refusals: Sketch,
}

impl Traffic {
    pub(super) fn new(rule: &str, is_shadow: bool) -> Self {
        Self {
            rule: rule.into(),
            is_shadow,
            checks: Sketch::default(),
            refusals: Sketch::default(),
        }
    }

    /// Adds the same rule's later traffic.
    pub(super) fn merge(&mut self, later: Self) {
        self.is_shadow = later.is_shadow;
        self.checks.merge(later.checks);
        self.refusals.merge(later.refusals);
    }

    /// Its text, with at most `length` uids in each list.
    pub(super) fn to_text(&self, length: usize) -> String {
        let mode = if self.is_shadow { "shadow" } else { "enforce" };
        let mut text = format!("rule\t{}\t{mode}\n", self.rule);
        for (list, sketch) in [("checks", &self.checks), ("refusals", &self.refusals)] {
            let cutoff = sketch.cutoff(length);
            _ = writeln!(text, "{list}\t{}\t{}", sketch.total, sketch.error + cutoff);
            for (uid, entry) in sketch.entries.iter().filter(|(_, e)| e.weight > cutoff) {
                let (handle, weight) = (UidHandle(*uid), entry.weight - cutoff);
                let name = percent_encode(sketch.names.get(uid).map_or(&[], |name| name), ESCAPED);
                _ = writeln!(text, "{handle}\t{}\t{weight}\t{name}", entry.count);
            }
        }
        text
    }

    /// About how many bytes [`to_text`](Self::to_text) gives.
    pub(super) fn size(&self, length: usize) -> usize {
        let lines = |sketch: &Sketch| 1 + sketch.entries.len().min(length);
        LINE_BYTES * (lines(&self.checks) + lines(&self.refusals))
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
