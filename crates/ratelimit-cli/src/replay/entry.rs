//! One logged request, whatever format it came in.

use std::{borrow::Cow, io};

use jiff::{Timestamp, tz::Offset};

/// Ends each text in a record. UTF-8 never holds this byte.
const TERMINATOR: u8 = 0xff;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LogTime {
    pub(super) instant: Timestamp,
    pub(super) offset: Offset,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry<'a> {
    /// When the request arrived.
    pub(super) time: LogTime,
    /// There is none if the connection closed before the response.
    pub(super) status: Option<u16>,
    /// An address, or a host name if the server looks names up. It is empty if the line has neither.
    pub(super) client: Cow<'a, str>,
    pub(super) method: Cow<'a, str>,
    /// The path and the query.
    pub(super) target: Cow<'a, str>,
    /// A value for each of the [`Details`](super::detail::Details). A missing one is empty.
    pub(super) details: Vec<Cow<'a, str>>,
}

impl<'a> Entry<'a> {
    /// Replaces `record` with the bytes that [`decode`](Self::decode) reads.
    pub(super) fn encode(&self, record: &mut Vec<u8>) {
        record.clear();
        record.extend(self.time.instant.as_microsecond().to_le_bytes());
        record.extend(self.time.offset.seconds().to_le_bytes());
        record.extend(self.status.unwrap_or(0).to_le_bytes());
        let texts = [&self.client, &self.method, &self.target];
        for text in texts.into_iter().chain(&self.details) {
            record.extend_from_slice(text.as_bytes());
            record.push(TERMINATOR);
        }
    }

    pub(super) fn decode(record: &'a [u8]) -> io::Result<Self> {
        Self::try_decode(record).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn try_decode(record: &'a [u8]) -> Option<Self> {
        let (micros, rest) = record.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (status, rest) = rest.split_first_chunk()?;
        let mut start = 0;
        let mut texts = memchr::memchr_iter(TERMINATOR, rest).map(|end| {
            let text = &rest[start..end];
            start = end + 1;
            str::from_utf8(text).ok().map(Cow::Borrowed)
        });
        Some(Self {
            time: LogTime {
                instant: Timestamp::from_microsecond(i64::from_le_bytes(*micros)).ok()?,
                offset: Offset::from_seconds(i32::from_le_bytes(*offset)).ok()?,
            },
            status: Some(u16::from_le_bytes(*status)).filter(|status| *status != 0),
            client: texts.next()??,
            method: texts.next()??,
            target: texts.next()??,
            details: texts.collect::<Option<_>>()?,
        })
    }
}
