//! What reading the logs showed about them, apart from their requests.

use std::{collections::BTreeSet, hash::BuildHasher, net::IpAddr};

use foldhash::quality::FixedState;
use ratelimit_http::internal::parse_address;

use super::skipped::Skipped;
use crate::replay::format::Parsed;

const MAX_SERVICES: usize = 20;

#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) lines: u64,
    pub(crate) requests: u64,
    pub(crate) skipped: Skipped,
    pub(crate) files: Vec<FileSurvey>,
    pub(crate) has_client: bool,
    pub(crate) has_query: bool,
    /// Some time has a fraction of a second.
    pub(crate) has_fractions: bool,
    pub(crate) without_zone: u64,
    pub(crate) without_status: u64,
    /// The docker compose services that logged a request.
    pub(crate) services: BTreeSet<String>,
    /// The requests with an address, other than the client's, in a field that was not read.
    pub(crate) with_unnamed_address: u64,
    /// The first two different ones.
    pub(crate) unnamed_addresses: Vec<IpAddr>,
}

pub(crate) struct FileSurvey {
    pub(crate) name: String,
    /// Blank lines are left out.
    pub(crate) lines: u64,
    pub(crate) requests: u64,
    /// Files that hold the same requests have the same checksum.
    pub(crate) checksum: u64,
    /// Whether any request has a value, for each of the details.
    pub(crate) has_detail: Vec<bool>,
}

impl FileSurvey {
    pub(super) fn new(name: String, details: usize) -> Self {
        Self {
            name,
            lines: 0,
            requests: 0,
            checksum: 0,
            has_detail: vec![false; details],
        }
    }

    pub(super) fn add(&mut self, parsed: &Parsed<'_>, record: &[u8]) {
        self.requests += 1;
        let hash = FixedState::default().hash_one(record);
        self.checksum = self.checksum.wrapping_add(hash);
        for (has, value) in self.has_detail.iter_mut().zip(&parsed.entry.details) {
            *has |= !value.is_empty();
        }
    }
}

impl Survey {
    pub(super) fn add(&mut self, parsed: &Parsed<'_>) {
        let entry = &parsed.entry;
        self.requests += 1;
        self.has_client |= !entry.client.is_empty();
        self.has_query = self.has_query || entry.target.contains('?');
        self.has_fractions |= entry.time.instant.subsec_nanosecond() != 0;
        self.without_zone += u64::from(parsed.lacks_zone);
        self.without_status += u64::from(entry.status.is_none());
        if let Some(service) = parsed.service
            && self.services.len() < MAX_SERVICES
            && !self.services.contains(service)
        {
            self.services.insert(service.into());
        }
        if let Some(address) = parsed.unnamed_address
            && parse_address(&entry.client) != Some(address)
        {
            self.with_unnamed_address += 1;
            if self.unnamed_addresses.len() < 2 && !self.unnamed_addresses.contains(&address) {
                self.unnamed_addresses.push(address);
            }
        }
    }

    /// Whether any request has a value for the detail at this index.
    pub(crate) fn has_detail(&self, index: usize) -> bool {
        self.files.iter().any(|file| file.has_detail[index])
    }
}
