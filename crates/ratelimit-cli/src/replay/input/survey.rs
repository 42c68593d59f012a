//! What reading the logs showed about them, apart from their requests.

use std::{collections::BTreeSet, hash::BuildHasher, net::IpAddr};

use foldhash::{HashMap, quality::FixedState};
use ratelimit_http::internal::parse_address;
use serde::Serialize;

use crate::{
    replay::{
        detail::{self, Details},
        entry::{LogTime, SECOND},
        format::{Fields, Unreadable},
    },
    text::{counted, listed},
};

const MAX_SERVICES: usize = 20;
const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) lines: u64,
    pub(crate) requests: u64,
    /// The times of the first and the last request.
    pub(crate) span: Option<(LogTime, LogTime)>,
    pub(crate) skipped: Vec<Skipped>,
    pub(super) files: Vec<FileSurvey>,
    /// Some request has a client, or the header that forwards one.
    has_client: bool,
    has_query: bool,
    /// Some time has a fraction of a second.
    pub(crate) has_fractions: bool,
    without_zone: u64,
    pub(crate) without_status: u64,
    /// The docker compose services that logged a request.
    services: BTreeSet<String>,
    /// The requests with an address, other than the client's, in a field that was not read.
    pub(crate) with_unnamed_address: u64,
    /// The first two different ones.
    pub(crate) unnamed_addresses: Vec<IpAddr>,
}

#[derive(Default)]
pub(super) struct FileSurvey {
    pub(super) name: String,
    /// Blank lines are left out.
    pub(super) lines: u64,
    pub(super) requests: u64,
    /// Files that hold the same requests have the same checksum.
    checksum: u64,
    /// Those that some request has.
    details: BTreeSet<String>,
}

/// The lines that gave no request for one cause.
#[derive(Default, Serialize)]
pub(crate) struct Skipped {
    cause: Unreadable,
    pub(crate) count: u64,
    first_lines: Vec<u64>,
    /// The file of each of those lines, if there are several files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    first_files: Vec<String>,
}

impl Survey {
    pub(super) fn add(&mut self, file: &mut FileSurvey, fields: &Fields<'_>) {
        let (entry, details) = (&fields.entry, fields.details);
        file.requests += 1;
        file.checksum = (file.checksum).wrapping_add(FixedState::default().hash_one(entry));
        for (name, value) in details.names.iter().zip(&entry.details) {
            if !value.is_empty() && !file.details.contains(name) {
                file.details.insert(name.clone());
                self.has_client |= *name == details.forwarded;
            }
        }

        self.requests += 1;
        let (first, last) = self.span.get_or_insert((entry.time, entry.time));
        if entry.time.micros < first.micros {
            *first = entry.time;
        } else if entry.time.micros >= last.micros {
            *last = entry.time;
        }
        self.has_client |= !entry.client.is_empty();
        self.has_query = self.has_query || entry.target.contains('?');
        self.has_fractions |= entry.time.micros % SECOND != 0;
        self.without_zone += u64::from(entry.time.offset.is_none());
        self.without_status += u64::from(entry.status.is_none());
        if !fields.service.is_empty() && self.services.len() < MAX_SERVICES {
            self.services.insert(fields.service.clone());
        }
        if let Some(address) = fields.unnamed_address
            && parse_address(&entry.client) != Some(address)
        {
            self.with_unnamed_address += 1;
            if self.unnamed_addresses.len() < 2 && !self.unnamed_addresses.contains(&address) {
                self.unnamed_addresses.push(address);
            }
        }
    }

    pub(super) fn skip(&mut self, cause: Unreadable, file: Option<&str>, line: u64) {
        let known = self.skipped.iter().position(|one| one.cause == cause);
        let index = known.unwrap_or(self.skipped.len());
        if known.is_none() {
            self.skipped.push(Skipped::default());
        }
        let skipped = &mut self.skipped[index];
        skipped.cause = cause;
        skipped.count += 1;
        if skipped.first_lines.len() < MAX_EXAMPLES {
            skipped.first_lines.push(line);
            skipped.first_files.extend(file.map(String::from));
        }
    }

    pub(crate) fn has_detail(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.details.contains(name))
    }

    /// Names the uid sources that no line has, if there are any.
    pub(crate) fn lacks<'s>(
        &self,
        sources: impl IntoIterator<Item = &'s String>,
    ) -> Option<String> {
        let is_there = |source: &str| match detail::for_source(source) {
            Some(name) => self.has_detail(&name),
            None if source.starts_with("query:") => self.has_query,
            None if source == "ip" => self.has_client,
            None => matches!(source, "global" | "route") || source.starts_with("path:"),
        };
        let sources = sources.into_iter().map(String::as_str);
        let missing: Vec<_> = sources.filter(|source| !is_there(source)).collect();
        (!missing.is_empty()).then(|| format!("the log has no {}", missing.join(" or ")))
    }

    /// Why the totals as a whole may be wrong, each with its remedy.
    pub(crate) fn warnings(&self, details: &Details) -> Vec<String> {
        let mut warnings = Vec::new();
        let (read, unread): (Vec<_>, Vec<_>) = (self.files.iter())
            .filter(|file| file.lines > 0)
            .partition(|file| file.requests > 0);
        if !unread.is_empty() {
            let names = listed(unread.iter().map(|file| &file.name));
            warnings.push(format!("no request could be read from {names}"));
        }

        let (mut by_checksum, mut copies) = (HashMap::default(), Vec::new());
        for FileSurvey { name, checksum, .. } in &read {
            let other = by_checksum.insert(checksum, name);
            copies.extend(other.map(|other| format!("{other} and {name}")));
        }
        if !copies.is_empty() {
            warnings.push(format!(
                "some files hold the same requests, which were counted twice: {}. Give each log once",
                listed(copies)
            ));
        }
        if self.services.len() > 1 {
            warnings.push(format!(
                "the lines come from several services ({}), so a request that two of them logged was counted twice. Use `docker compose logs SERVICE`",
                listed(&self.services)
            ));
        }
        for name in &details.names[..details.read_by_rules] {
            let without = read.iter().filter(|file| !file.details.contains(name));
            if (1..read.len()).contains(&without.clone().count()) {
                warnings.push(format!(
                    "a rule reads ${name}, which is in some files but not in {}",
                    listed(without.map(|file| &file.name))
                ));
            }
        }
        if self.without_zone > 0 {
            warnings.push(format!(
                "the time has no zone in {} and was read as UTC. If it is local, hours and days start at the wrong time",
                counted(self.without_zone, "line")
            ));
        }
        warnings
    }
}

impl Skipped {
    pub(crate) fn in_words(&self) -> String {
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
        format!("{count} ({places}): {}", self.cause)
    }
}
