//! Sorts records by time in bounded memory, as an external merge sort.
//!
//! Records are sorted a run at a time, and the runs go to one temporary file, from which they are
//! merged. Records with equal times keep their order in a log, and the log that starts first leads.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    env,
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
};

use tempfile::SpooledTempFile;

use crate::failure::{Exit, Failure};

/// The size of a run, of what is kept off the disk, and of all the merge's buffers together.
const BUFFER_BYTES: usize = 4 << 20;
const MIN_READ: usize = 512;
const MAX_READ: usize = 64 << 10;
/// In the file, a record follows its time and its length.
const HEADER_BYTES: usize = size_of::<i64>() + size_of::<u32>();

pub(super) fn temporary_file_failure(error: io::Error) -> Failure {
    Exit::BadFile.because(format!(
        "cannot sort the requests in a temporary file in {}: {error}; set TMPDIR to a folder with room",
        env::temp_dir().display()
    ))
}

pub(super) struct Sorter {
    buffer_bytes: usize,
    /// The records of the run being filled, each with its header.
    bytes: Vec<u8>,
    /// Each record's time and place in `bytes`.
    index: Vec<(i64, Range<usize>)>,
    file: SpooledTempFile,
    file_length: u64,
    runs: Vec<Run>,
    /// The current log's runs start at this index.
    first_run_of_log: usize,
}

struct Run {
    first_time: i64,
    first_time_of_log: i64,
    place: Range<u64>,
    /// The part of the file that is not yet in `buffer`.
    unread: Range<u64>,
    buffer: Vec<u8>,
    /// Where the current record's header starts in `buffer`.
    position: usize,
}

impl Sorter {
    pub(super) fn new() -> Self {
        Self::with_buffer(BUFFER_BYTES)
    }

    fn with_buffer(buffer_bytes: usize) -> Self {
        Self {
            buffer_bytes,
            bytes: Vec::new(),
            index: Vec::new(),
            file: SpooledTempFile::new(buffer_bytes),
            file_length: 0,
            runs: Vec::new(),
            first_run_of_log: 0,
        }
    }

    pub(super) fn add(&mut self, time: i64, record: &[u8]) -> io::Result<()> {
        let start = self.bytes.len();
        self.bytes.extend(time.to_le_bytes());
        self.bytes.extend((record.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(record);
        self.index.push((time, start..self.bytes.len()));
        if self.bytes.len() >= self.buffer_bytes {
            self.write_run()?;
        }
        Ok(())
    }

    /// Call it after the last record of each log.
    pub(super) fn end_log(&mut self) -> io::Result<()> {
        self.write_run()?;
        let runs = &mut self.runs[self.first_run_of_log..];
        if let Some(first_time) = runs.iter().map(|run| run.first_time).min() {
            for run in runs {
                run.first_time_of_log = first_time;
            }
        }
        self.first_run_of_log = self.runs.len();
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.index.sort_by_key(|(time, _)| *time);
        let Some(&(first_time, _)) = self.index.first() else {
            return Ok(());
        };
        let mut file = BufWriter::with_capacity(MAX_READ, &mut self.file);
        for (_, place) in self.index.drain(..) {
            file.write_all(&self.bytes[place])?;
        }
        file.flush()?;
        let start = self.file_length;
        self.file_length += self.bytes.len() as u64;
        self.bytes.clear();
        self.runs.push(Run {
            first_time,
            first_time_of_log: first_time,
            place: start..self.file_length,
            unread: start..self.file_length,
            buffer: Vec::new(),
            position: 0,
        });
        Ok(())
    }

    pub(super) fn finish(mut self) -> Sorted {
        self.runs.sort_by_key(|run| run.first_time_of_log);
        let mut sorted = Sorted {
            file: self.file,
            read_bytes: (self.buffer_bytes / self.runs.len().max(1)).clamp(MIN_READ, MAX_READ),
            next_times: BinaryHeap::new(),
            runs: self.runs,
            record: Vec::new(),
        };
        sorted.rewind();
        sorted
    }
}

pub(super) struct Sorted {
    file: SpooledTempFile,
    read_bytes: usize,
    runs: Vec<Run>,
    /// The time of each unfinished run's current record, with the run's index.
    next_times: BinaryHeap<Reverse<(i64, usize)>>,
    record: Vec<u8>,
}

impl Sorted {
    /// Goes back to the first record.
    pub(super) fn rewind(&mut self) {
        for run in &mut self.runs {
            (run.unread, run.buffer, run.position) = (run.place.clone(), Vec::new(), 0);
        }
        let first_times = self.runs.iter().map(|run| run.first_time);
        self.next_times = first_times.zip(0..).map(Reverse).collect();
    }

    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let Some(mut earliest) = self.next_times.peek_mut() else {
            return Ok(None);
        };
        let Reverse((_, index)) = *earliest;
        let (run, file) = (&mut self.runs[index], &mut self.file);

        let (_, length) = run.header(file, self.read_bytes)?;
        let bytes = run.peek(HEADER_BYTES + length, file, self.read_bytes)?;
        bytes[HEADER_BYTES..].clone_into(&mut self.record);
        run.position += HEADER_BYTES + length;

        if run.position == run.buffer.len() && run.unread.is_empty() {
            run.buffer = Vec::new();
            PeekMut::pop(earliest);
        } else {
            let (time, _) = run.header(file, self.read_bytes)?;
            *earliest = Reverse((time, index));
        }
        Ok(Some(&self.record))
    }
}

impl Run {
    /// The current record's time and length.
    fn header(&mut self, file: &mut SpooledTempFile, read: usize) -> io::Result<(i64, usize)> {
        let mut header = self.peek(HEADER_BYTES, file, read)?;
        let (mut time, mut length) = ([0; 8], [0; 4]);
        header.read_exact(&mut time)?;
        header.read_exact(&mut length)?;
        Ok((
            i64::from_le_bytes(time),
            u32::from_le_bytes(length) as usize,
        ))
    }

    /// The next `length` bytes. If the buffer lacks them, it gets at least `read` more.
    fn peek(
        &mut self,
        length: usize,
        file: &mut SpooledTempFile,
        read: usize,
    ) -> io::Result<&[u8]> {
        if self.buffer.len() < self.position + length {
            self.buffer.drain(..self.position);
            self.position = 0;
            let kept = self.buffer.len();
            let more = (self.unread.end - self.unread.start).min(length.max(read) as u64);
            self.buffer.resize(kept + more as usize, 0);
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut self.buffer[kept..])?;
            self.unread.start += more;
        }
        let bytes = self.buffer.get(self.position..self.position + length);
        bytes.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(mut sorter: Sorter, logs: &[&[(i64, Vec<u8>)]]) -> Vec<Vec<u8>> {
        for log in logs {
            for (time, record) in *log {
                sorter.add(*time, record).unwrap();
                assert!(sorter.bytes.len() < sorter.buffer_bytes);
            }
            sorter.end_log().unwrap();
        }
        let (mut sorted, mut records) = (sorter.finish(), Vec::new());
        while let Some(record) = sorted.next().unwrap() {
            records.push(record.to_vec());
        }
        records
    }

    #[test]
    fn runs_on_disk_merge_as_a_stable_sort_would() {
        let record = |n: usize| n.to_string().repeat(n % 300).into_bytes();
        let mut log: Vec<_> = (0..3_000)
            .map(|n| (n as i64 * 7_919 % 101, record(n)))
            .collect();
        let records = sort(Sorter::with_buffer(10_000), &[&log, &[]]);
        log.sort_by_key(|(time, _)| *time);
        assert!(records.iter().eq(log.iter().map(|(_, record)| record)));
    }

    #[test]
    fn the_older_log_leads_in_a_second_that_two_share() {
        let older = [(1, b"a".to_vec()), (2, b"b".to_vec())];
        let newer = [(2, b"c".to_vec()), (3, b"d".to_vec())];
        assert_eq!(sort(Sorter::new(), &[&newer, &older]).concat(), b"abcd");
    }
}
