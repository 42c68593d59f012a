//! The lines that gave no request.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use crate::{replay::format::Unreadable, text::counted};

const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
pub(crate) struct Skipped(BTreeMap<Unreadable, Cause>);

#[derive(Clone, Serialize)]
pub(crate) struct Cause {
    cause: &'static str,
    count: u64,
    first_lines: Vec<u64>,
    /// The file of each of those lines, if there are several files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    first_files: Vec<String>,
}

impl Skipped {
    pub(super) fn add(&mut self, why: Unreadable, file: Option<&str>, line: u64) {
        let cause = self.0.entry(why).or_insert_with(|| Cause {
            cause: why.cause(),
            count: 0,
            first_lines: Vec::new(),
            first_files: Vec::new(),
        });
        cause.count += 1;
        if cause.first_lines.len() < MAX_EXAMPLES {
            cause.first_lines.push(line);
            cause.first_files.extend(file.map(String::from));
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().map(|cause| cause.count).sum()
    }

    pub(super) fn commonest(&self) -> Option<&Cause> {
        self.0.values().max_by_key(|cause| cause.count)
    }

    pub(crate) fn causes(&self) -> Vec<Cause> {
        self.0.values().cloned().collect()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut places = Vec::new();
        for (index, line) in self.first_lines.iter().enumerate() {
            places.push(match self.first_files.get(index) {
                Some(file) => format!("{file}:{line}"),
                None if index == 0 => format!("line {line}"),
                None => line.to_string(),
            });
        }
        if self.count > MAX_EXAMPLES as u64 {
            places.push("...".into());
        }
        let (count, places) = (counted(self.count, "line"), places.join(", "));
        write!(f, "{count} ({places}): {}", self.cause)
    }
}
