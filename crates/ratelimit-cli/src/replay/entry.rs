//! One logged request, whatever format it came in.

use jiff::{Timestamp, tz::Offset};
use serde::{Deserialize, Serialize};

/// In microseconds.
pub(super) const SECOND: i64 = 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Hash, Serialize, Deserialize)]
pub(super) struct LogTime {
    /// Since 1970.
    pub(super) micros: i64,
    /// The zone's, in seconds. A time that has none was read as UTC.
    pub(super) offset: Option<i32>,
}

#[derive(Default, Hash, Serialize, Deserialize)]
pub(super) struct Entry {
    /// When the request arrived.
    pub(super) time: LogTime,
    /// There is none if the connection closed before the response.
    pub(super) status: Option<u16>,
    /// An address, or a host name if the server looks names up. It is empty if the line has neither.
    pub(super) client: String,
    pub(super) method: String,
    /// The path and the query.
    pub(super) target: String,
    /// A value for each of the [`Details`](super::detail::Details). A missing one is empty.
    pub(super) details: Vec<String>,
}

impl LogTime {
    pub(super) const ISO_8601: &str = "%FT%T%:z";

    /// In its own zone.
    pub(super) fn strftime(self, format: &str) -> String {
        let offset = Offset::from_seconds(self.offset.unwrap_or(0)).unwrap_or(Offset::UTC);
        let instant = Timestamp::from_microsecond(self.micros).unwrap_or(Timestamp::MAX);
        let time = instant.to_zoned_datetime(offset.to_time_zone());
        time.strftime(format).to_string()
    }
}
