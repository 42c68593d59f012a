//! Reads every line of every log, and sorts the requests by time.

mod lines;
mod survey;

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;

pub(super) use self::survey::Survey;
use self::{lines::Lines, survey::FileSurvey};
use super::{
    detail::Details,
    entry::Entry,
    format::{Format, Parser},
    progress::Progress,
    sort::{BUFFER_BYTES, Sorter, temporary_file_failure},
};
use crate::{
    failure::{Exit, Failure},
    text::listed,
};

const STDIN: &str = "-";
/// A file with no request in this many lines is no access log, and is read no further.
const MAX_LINES_BEFORE_A_REQUEST: u64 = 10_000;

pub(super) fn read(
    paths: &[PathBuf],
    format: Option<&Format>,
    details: &Details,
) -> Result<(Sorter<Entry>, Survey), Failure> {
    let (mut parser, mut progress) = (Parser::new(format, details), Progress::new("Reading"));
    let (mut sorter, mut survey) = (Sorter::new(BUFFER_BYTES), Survey::default());
    for path in paths {
        let name = match path == Path::new(STDIN) {
            true => "standard input".into(),
            false => path.display().to_string(),
        };
        let unreadable =
            |error| Exit::BadFile.because(format!("{name}: cannot read the log: {error}"));
        let mut lines = Lines::new(open(path).map_err(unreadable)?);
        let (mut file, mut number) = (FileSurvey::default(), 0);
        while (file.requests > 0 || file.lines < MAX_LINES_BEFORE_A_REQUEST)
            && let Some(line) = lines.next().map_err(unreadable)?
        {
            number += 1;
            progress.advance(None);
            // Joined logs each bring their byte-order mark, and a truncated one starts with zeros.
            let line = line.map(|line| line.trim_start_matches(['\u{feff}', '\0']).trim_ascii());
            if line == Ok("") {
                continue;
            }
            file.lines += 1;
            match line.and_then(|line| parser.parse(line)) {
                Ok(fields) => {
                    survey.add(&mut file, fields);
                    let added = sorter.add(fields.entry.time.micros, &fields.entry);
                    added.map_err(temporary_file_failure)?;
                }
                Err(cause) => survey.skip(cause, (paths.len() > 1).then_some(&name), number),
            }
        }
        sorter.end_log().map_err(temporary_file_failure)?;
        file.name = name;
        survey.lines += number;
        survey.files.push(file);
    }
    let commonest = survey.skipped.iter().max_by_key(|skipped| skipped.count);
    if let Some(skipped) = commonest.filter(|_| survey.requests == 0) {
        let names = listed(survey.files.iter().map(|file| &file.name));
        let cause = skipped.in_words();
        return Err(Exit::BadFile.because(format!("{names}: found no request in {cause}")));
    }
    Ok((sorter, survey))
}

/// Undoes gzip, which it knows by the first bytes and not by the name.
fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut log: Box<dyn Read> = if path == Path::new(STDIN) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut start = Vec::new();
    log.by_ref().take(8).read_to_end(&mut start)?;
    let log = Cursor::new(start.clone()).chain(log);
    let (compression, command) = match start[..] {
        [0x1f, 0x8b, ..] => return Ok(Box::new(Gzip(MultiGzDecoder::new(log)))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("zstd", "zstdcat"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("xz", "xzcat"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => ("bzip2", "bzcat"),
        [b'P', b'K', 3, 4, ..] => ("zip", "unzip -p"),
        _ => return Ok(Box::new(log)),
    };
    Err(io::Error::other(format!(
        "it is compressed with {compression}; pipe it through `{command}` into `ratelimit replay -`"
    )))
}

/// Adds the cause and the remedy to the decoder's errors.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let message = format!(
                "its gzip is damaged or cut short ({error}); to replay the part that is whole, pipe it through `zcat` into `ratelimit replay -`"
            );
            io::Error::new(error.kind(), message)
        })
    }
}
