//! Reads the JSON Lines in which terminal programs record their conversations.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::Program;
use crate::protocol::agent::spending::Expense;

/// The end of the last turn is within this much of a record's end.
const TAIL_BYTES: u64 = 1024 * 1024;

/// No program writes more lines than this before its first call of the model.
const LINES_BEFORE_FIRST_CALL: usize = 40;

/// Visits the whole lines after `offset` that hold `word`. Returns the offset to go on from.
pub fn scan(path: &Path, mut offset: u64, word: &str, mut visit: impl FnMut(&Value)) -> u64 {
    let Ok(mut file) = File::open(path) else {
        return offset;
    };
    // A file that has shrunk has been written anew.
    if file
        .metadata()
        .is_ok_and(|metadata| metadata.len() < offset)
    {
        offset = 0;
    }
    if file.seek(SeekFrom::Start(offset)).is_err() {
        return offset;
    }

    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    let finder = memchr::memmem::Finder::new(word);
    while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
        offset += line.len() as u64;
        if finder.find(&line).is_some()
            && let Ok(value) = serde_json::from_slice(&line)
        {
            visit(&value);
        }
        line.clear();
    }
    offset
}

/// Counts the lines after the first `offset` bytes that hold `text`.
pub fn count_lines(path: &Path, offset: u64, text: &str) -> usize {
    let Ok(mut file) = File::open(path) else {
        return 0;
    };
    if file.seek(SeekFrom::Start(offset)).is_err() {
        return 0;
    }
    let finder = memchr::memmem::Finder::new(text);
    BufReader::new(file)
        .split(b'\n')
        .map_while(Result::ok)
        .filter(|line| finder.find(line).is_some())
        .count()
}

pub fn timestamp(line: &Value) -> Option<Timestamp> {
    line["timestamp"].as_str()?.parse().ok()
}

/// The expense in a line that has a `timestamp`. None of these records gives a cost.
pub fn expense(line: &Value, id: &Value, tokens: u64) -> Option<Expense> {
    let id = id.as_str()?.to_owned();
    let at = timestamp(line)?;
    Some(Expense {
        id: Some(id),
        at,
        tokens: Some(tokens),
        cost: None,
    })
}

/// The last error that has ended a turn after `since`, in a record of this program's.
pub fn failure_since(program: &dyn Program, record: &Path, since: Timestamp) -> Option<String> {
    let failure_in = program.facts().failure;
    let tail = record.metadata().ok()?.len().saturating_sub(TAIL_BYTES);

    let mut last = None;
    scan(record, tail, r#""error""#, |line| {
        if let Some(error) = failure_in(line)
            && timestamp(line).is_some_and(|at| at >= since)
        {
            last = Some(error.to_owned());
        }
    });
    last
}

/// Whether a record is long enough to have a call of the model, and desk finds neither that nor an
/// error in it. A new release of the program has then probably changed its form.
pub fn is_unreadable(program: &dyn Program, record: &Path) -> bool {
    let Ok(metadata) = record.metadata() else {
        return false;
    };
    if File::open(record).is_err() {
        return true;
    }
    let facts = program.facts();
    let tail = metadata.len().saturating_sub(TAIL_BYTES);
    let mut is_understood = false;
    scan(record, tail, "{", |line| {
        is_understood |= (facts.expense)(line).is_some() || (facts.failure)(line).is_some();
    });
    !is_understood && count_lines(record, tail, "") > LINES_BEFORE_FIRST_CALL
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_record_with_no_known_line_is_unreadable() {
        let claude = crate::programs::of_command("claude").unwrap();
        let record = tempfile::NamedTempFile::new().unwrap();
        let unknown = "{\"tokens\": 5}\n";
        let known = r#"{"type":"assistant","timestamp":"2027-01-01T00:00:00Z","message":{"id":"m","usage":{"input_tokens":5,"output_tokens":1}}}"#;
        for (text, expected) in [
            (unknown.repeat(3), false),
            (unknown.repeat(50), true),
            ("no JSON\n".repeat(50), true),
            (format!("{}{known}\n", unknown.repeat(50)), false),
        ] {
            std::fs::write(record.path(), &text).unwrap();
            assert_eq!(is_unreadable(claude, record.path()), expected, "{text}");
        }
    }
}
