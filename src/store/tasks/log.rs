//! `_tasks.jsonl`: a board's commits, one a line. No line is ever removed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::board::{BoardCommit, TaskEvent, TaskStep};
use crate::protocol::team::task::TaskId;
use crate::protocol::text;
use crate::{Error, Result};

pub const FILE: &str = "_tasks.jsonl";

/// No commit is larger, even one that blocks thousands of tasks.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

const BUFFER_BYTES: usize = 32 * 1024;

/// How much of the log has been folded.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct LogPosition {
    pub bytes: u64,
    pub lines: u64,
}

/// For each task, the offsets of the lines that its history is in, oldest first.
#[derive(Default)]
pub(super) struct LineOffsets(BTreeMap<TaskId, Vec<u64>>);

impl LineOffsets {
    pub fn add(&mut self, commit: &BoardCommit, offset: u64) {
        for step in commit.steps.iter().filter(|step| is_in_history(step)) {
            let offsets = self.0.entry(step.task).or_default();
            if offsets.last() != Some(&offset) {
                offsets.push(offset);
            }
        }
    }

    pub fn of(&self, id: TaskId) -> &[u64] {
        self.0.get(&id).map_or(&[], Vec::as_slice)
    }
}

/// Whether a step belongs in its task's history. A report does not: it names one task, but is about
/// all the tasks of its author.
pub(super) fn is_in_history(step: &TaskStep) -> bool {
    !matches!(step.event, TaskEvent::Reported { .. })
}

pub(super) fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// The one field that a commit of any version has.
#[derive(Deserialize)]
struct CommitVersion {
    version: u32,
}

/// Parses a line of the log, or of the stream that a fleet has in its place.
pub fn parse(line: &[u8]) -> Result<BoardCommit> {
    let line = text::decode(line)?;
    match serde_json::from_str::<BoardCommit>(&line) {
        Ok(commit) => {
            refuse_newer(commit.version)?;
            Ok(commit)
        }
        Err(cause) => {
            if let Ok(CommitVersion { version }) = serde_json::from_str(&line) {
                refuse_newer(version)?;
            }
            Err(Error::refused(text::excerpt(&cause.to_string(), 200)))
        }
    }
}

fn refuse_newer(version: u32) -> Result<()> {
    if version <= BoardCommit::VERSION {
        return Ok(());
    }
    let message = format!("it has version {version}, from a newer desk");
    Err(Error::refused(message).hint("upgrade desk"))
}

pub fn encode(commit: &BoardCommit) -> Result<Vec<u8>> {
    serde_json::to_vec(commit).map_err(|cause| Error::failed(cause.to_string()))
}

/// Keeps its own position in the file, because one fold of the log may start another.
struct PositionedReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Visits each line from `offset` on, with its line ending.
pub(super) fn each_line(
    file: &File,
    offset: u64,
    mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, PositionedReader { file, offset });
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut limited = reader.by_ref().take(MAX_LINE_BYTES);
        let length = limited
            .read_until(b'\n', &mut line)
            .map_err(|cause| Error::io("read", FILE.as_ref(), cause))?;
        if length == 0 || visit(&line)?.is_break() {
            return Ok(());
        }
    }
}

/// The commit whose line starts at `offset`. `None` if that line is damaged.
pub(super) fn commit_at(file: &File, offset: u64) -> Result<Option<BoardCommit>> {
    let mut commit = None;
    each_line(file, offset, |line| {
        commit = parse(line).ok();
        Ok(ControlFlow::Break(()))
    })?;
    Ok(commit)
}
