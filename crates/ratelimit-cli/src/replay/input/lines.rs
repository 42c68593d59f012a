//! Cuts a stream into lines of bounded length.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::replay::format::Unreadable;

/// Servers cap a request line and each header at 8 KB, and a log escapes a byte as up to four.
const MAX_LINE_BYTES: usize = 128 * 1024;
const TOO_LONG: Unreadable = "longer than 128 KB";
const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Lines<R> {
    text: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: Vec<u8>,
    after_carriage_return: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(bytes: R) -> Self {
        let text = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(bytes);
        Self {
            text: BufReader::with_capacity(BUFFER_BYTES, text),
            line: Vec::new(),
            after_carriage_return: false,
        }
    }

    /// The next line without its ending, which is LF, CRLF or CR.
    pub(super) fn next(&mut self) -> io::Result<Option<Result<&str, Unreadable>>> {
        self.line.clear();
        if self.after_carriage_return && self.text.fill_buf()?.starts_with(b"\n") {
            self.text.consume(1);
        }
        loop {
            let buffer = self.text.fill_buf()?;
            if buffer.is_empty() && self.line.is_empty() {
                return Ok(None);
            }
            let ending = memchr::memchr2(b'\n', b'\r', buffer);
            let length = ending.unwrap_or(buffer.len());
            if self.line.len() <= MAX_LINE_BYTES {
                self.line.extend_from_slice(&buffer[..length]);
            }
            self.after_carriage_return = buffer.get(length) == Some(&b'\r');
            self.text.consume(length + usize::from(ending.is_some()));
            if ending.is_some() || length == 0 {
                return Ok(Some(match self.line.len() {
                    0..=MAX_LINE_BYTES => str::from_utf8(&self.line).or(Err("not text")),
                    _ => Err(TOO_LONG),
                }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_without_end_is_skipped_in_bounded_memory() {
        let endless = io::repeat(b'x').take(20 * MAX_LINE_BYTES as u64);
        let mut lines = Lines::new(endless.chain(&b"\r\n\na\rb"[..]));
        for line in [Err(TOO_LONG), Ok(""), Ok("a"), Ok("b")] {
            assert_eq!(lines.next().unwrap(), Some(line));
        }
        assert_eq!(lines.next().unwrap(), None);
        assert!(lines.line.capacity() <= 4 * MAX_LINE_BYTES);
    }
}
