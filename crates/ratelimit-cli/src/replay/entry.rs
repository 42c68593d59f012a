//! One logged request, whatever format it came in.

use std::{borrow::Cow, io};

use jiff::{Timestamp, tz::Offset};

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
        let texts = || texts.into_iter().chain(&self.details);
        record.extend((texts().count() as u32).to_le_bytes());
        texts().for_each(|text| record.extend((text.len() as u32).to_le_bytes()));
        texts().for_each(|text| record.extend_from_slice(text.as_bytes()));
    }

    pub(super) fn decode(record: &'a [u8]) -> io::Result<Self> {
        Self::try_decode(record).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn try_decode(record: &'a [u8]) -> Option<Self> {
        let (micros, rest) = record.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (status, rest) = rest.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (lengths, rest) = rest.split_at_checked(4 * u32::from_le_bytes(*count) as usize)?;
        let mut rest = str::from_utf8(rest).ok()?;
        let mut texts = lengths.as_chunks().0.iter().map(|length| {
            let text;
            (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(Cow::Borrowed(text))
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
