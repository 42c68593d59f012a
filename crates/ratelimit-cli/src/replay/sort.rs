//! Sorts records by a key in bounded memory, as an external merge sort.
//!
//! Records are sorted a run at a time, and the runs go to one temporary file, from which they are
//! merged. Records with equal keys keep their order in a log, and the log that starts first leads.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::BinaryHeap,
    env,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    marker::PhantomData,
    mem,
    ops::Range,
};

use serde::{Serialize, de::DeserializeOwned};
use tempfile::SpooledTempFile;

use crate::failure::{Exit, Failure};

/// The size of a run, of what is kept off the disk, and of all the merge's buffers together.
pub(super) const BUFFER_BYTES: usize = 4 << 20;
const MIN_READ: usize = 512;
const MAX_READ: usize = 64 << 10;

pub(super) fn temporary_file_failure(error: io::Error) -> Failure {
    Exit::BadFile.because(format!(
        "cannot sort the requests in a temporary file in {}: {error}; set TMPDIR to a folder with room",
        env::temp_dir().display()
    ))
}

pub(super) struct Sorter<T> {
    buffer_bytes: usize,
    /// The records of the run being filled.
    bytes: Vec<u8>,
    /// Each record's key and place in `bytes`.
    index: Vec<(i64, Range<usize>)>,
    /// In the file, a record follows its key and its length.
    file: RefCell<SpooledTempFile>,
    /// The least key of each run's log, and the run's place in the file.
    runs: Vec<(i64, Range<u64>)>,
    /// The current log's runs start at this index.
    first_run_of_log: usize,
    records: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Sorter<T> {
    pub(super) fn new(buffer_bytes: usize) -> Self {
        Self {
            buffer_bytes,
            bytes: Vec::new(),
            index: Vec::new(),
            file: SpooledTempFile::new(buffer_bytes).into(),
            runs: Vec::new(),
            first_run_of_log: 0,
            records: PhantomData,
        }
    }

    pub(super) fn add(&mut self, key: i64, record: &T) -> io::Result<()> {
        let (start, bytes) = (self.bytes.len(), mem::take(&mut self.bytes));
        self.bytes = postcard::to_extend(record, bytes).map_err(io::Error::other)?;
        self.index.push((key, start..self.bytes.len()));
        if self.bytes.len() >= self.buffer_bytes {
            self.write_run()?;
        }
        Ok(())
    }

    /// Call it after the last record of each log.
    pub(super) fn end_log(&mut self) -> io::Result<()> {
        self.write_run()?;
        let runs = &mut self.runs[self.first_run_of_log..];
        let least = runs.iter().map(|(key, _)| *key).min().unwrap_or(0);
        runs.iter_mut().for_each(|(key, _)| *key = least);
        self.runs.sort_by_key(|(key, _)| *key);
        self.first_run_of_log = self.runs.len();
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.index.sort_by_key(|(key, _)| *key);
        let Some(&(least, _)) = self.index.first() else {
            return Ok(());
        };
        let mut file = BufWriter::with_capacity(MAX_READ, self.file.get_mut());
        let start = file.stream_position()?;
        for (key, place) in self.index.drain(..) {
            file.write_all(&key.to_le_bytes())?;
            file.write_all(&(place.len() as u32).to_le_bytes())?;
            file.write_all(&self.bytes[place])?;
        }
        file.flush()?;
        self.runs.push((least, start..file.stream_position()?));
        self.bytes.clear();
        Ok(())
    }

    /// Visits the records in order.
    pub(super) fn for_each(&self, mut visit: impl FnMut(T) -> io::Result<()>) -> io::Result<()> {
        let capacity = (self.buffer_bytes / self.runs.len().max(1)).clamp(MIN_READ, MAX_READ);
        let (mut runs, mut next_keys, mut record) = (Vec::new(), BinaryHeap::new(), Vec::new());
        for (index, (_, place)) in self.runs.iter().enumerate() {
            let bytes = FileAt(&self.file, place.start).take(place.end - place.start);
            let mut run = BufReader::with_capacity(capacity, bytes);
            next_keys.push(Reverse((i64::from_le_bytes(read(&mut run)?), index)));
            runs.push(run);
        }
        while let Some(Reverse((_, index))) = next_keys.pop() {
            let run = &mut runs[index];
            record.resize(u32::from_le_bytes(read(run)?) as usize, 0);
            run.read_exact(&mut record)?;
            visit(postcard::from_bytes(&record).map_err(io::Error::other)?)?;
            if !run.fill_buf()?.is_empty() {
                next_keys.push(Reverse((i64::from_le_bytes(read(run)?), index)));
            }
        }
        Ok(())
    }
}

fn read<const LENGTH: usize>(run: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    run.read_exact(&mut bytes).map(|()| bytes)
}

/// One reader's position in a file that several share.
struct FileAt<'a>(&'a RefCell<SpooledTempFile>, u64);

impl Read for FileAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.0.borrow_mut();
        file.seek(SeekFrom::Start(self.1))?;
        file.read(buffer).inspect(|length| self.1 += *length as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sort(logs: &[&[(i64, String)]]) -> Vec<String> {
        let (mut sorter, mut records) = (Sorter::new(10_000), Vec::new());
        for log in logs {
            for (key, record) in *log {
                sorter.add(*key, record).unwrap();
                assert!(sorter.bytes.len() < sorter.buffer_bytes);
            }
            sorter.end_log().unwrap();
        }
        let keep = |record| {
            records.push(record);
            Ok(())
        };
        sorter.for_each(keep).unwrap();
        records
    }

    #[test]
    fn runs_on_disk_merge_as_a_stable_sort_would() {
        let record = |n: usize| (n as i64 * 7_919 % 101, n.to_string().repeat(n % 300));
        let mut log: Vec<_> = (0..3_000).map(record).collect();
        let records = sort(&[&log, &[]]);
        log.sort_by_key(|(key, _)| *key);
        assert!(records.iter().eq(log.iter().map(|(_, record)| record)));
    }

    #[test]
    fn the_older_log_leads_in_a_second_that_two_share() {
        let older = [(1, "a".into()), (2, "b".into())];
        let newer = [(2, "c".into()), (3, "d".into())];
        assert_eq!(sort(&[&newer, &older]).concat(), "abcd");
    }
}
