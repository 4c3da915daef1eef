//! A board that has been loaded from its snapshot and from the log's lines after that.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow;
use std::rc::Rc;

use jiff::Timestamp;

use super::finished::NewestFinished;
use super::log::{self, FILE, LineOffsets, LogPosition};
use super::snapshot::{self, SnapshotWriter, TaskRecord};
use super::stored::StoredTasks;
use crate::board::{Board, BoardCommit, TaskStep};
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::json;
use crate::protocol::team::task::TaskId;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

/// A new snapshot is made once this many lines follow the old one.
const LINES_PER_SNAPSHOT: u64 = 48;

/// A board, as far as its log could be read.
#[derive(Default)]
pub struct LoadedBoard {
    pub board: Board,
    /// Why the rest of the log cannot be read. While there is any damage, the board is held.
    pub damage: Option<Error>,
    /// `None` if no commit follows the snapshot.
    pub(super) last_commit: Option<BoardCommit>,
    log: Option<Rc<File>>,
    position: LogPosition,
    /// The last line that was folded has no line ending.
    lacks_newline: bool,

    /// The tasks in the snapshot. `None` if the board was folded from the start of the log.
    stored: Option<Rc<StoredTasks>>,
    stored_newest_finished: NewestFinished,
    lines_since_snapshot: u64,
    offsets_since_snapshot: LineOffsets,
}

impl LoadedBoard {
    /// `None` if the channel has never had a task.
    pub(super) fn load(folder: &Folder) -> Result<Option<Self>> {
        let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
            return Ok(None);
        };
        let file = Rc::new(file);
        let mut loaded = Self::from_snapshot(folder, &file).unwrap_or_default();
        log::each_line(&file, loaded.position.bytes, |line| {
            loaded.fold(folder, line)
        })?;
        loaded.log = Some(file);
        Ok(Some(loaded))
    }

    fn from_snapshot(folder: &Folder, log: &Rc<File>) -> Option<Self> {
        let snapshot = snapshot::open(folder, log)?;
        let commits = snapshot.outline.events();
        let stored = Rc::new(StoredTasks::new(snapshot.records, log.clone(), commits));
        Some(Self {
            board: Board::new(snapshot.outline, Box::new(stored.clone())),
            position: snapshot.position,
            stored: Some(stored),
            stored_newest_finished: snapshot.newest_finished,
            ..Self::default()
        })
    }

    /// The board, unless its log is damaged.
    pub fn whole(self) -> Result<Board> {
        match self.damage {
            Some(damage) => Err(damage),
            None => Ok(self.board),
        }
    }

    /// Applies one line of the log to the board. Breaks at a line that is unfinished or damaged.
    fn fold(&mut self, folder: &Folder, line: &[u8]) -> Result<ControlFlow<()>> {
        if log::is_blank(line) {
            self.advance_past(line);
            return Ok(ControlFlow::Continue(()));
        }

        let parsed = log::parse(line);
        // desk never writes a carriage return. A line that has one comes from an editor, and so
        // counts as damage, which the next writer does not cut off.
        let is_torn = parsed.is_err() && !line.ends_with(b"\n") && !line.contains(&b'\r');
        if is_torn {
            // Its writer was killed, or is at work just now. Nobody has been told of this commit.
            return Ok(ControlFlow::Break(()));
        }

        match parsed.and_then(|commit| self.apply(commit)) {
            Ok(()) => {
                self.advance_past(line);
                Ok(ControlFlow::Continue(()))
            }
            // The system has failed, and the log itself may be sound.
            Err(error) if error.kind == Kind::Failed => Err(error),
            Err(error) => {
                self.damage = Some(describe_damage(folder, self.position.lines + 1, error));
                Ok(ControlFlow::Break(()))
            }
        }
    }

    fn apply(&mut self, commit: BoardCommit) -> Result<()> {
        self.board.apply(&commit)?;
        self.offsets_since_snapshot
            .add(&commit, self.position.bytes);
        self.last_commit = Some(commit);
        Ok(())
    }

    fn advance_past(&mut self, line: &[u8]) {
        self.lacks_newline = !line.ends_with(b"\n");
        self.position.bytes += line.len() as u64;
        self.position.lines += 1;
        self.lines_since_snapshot += 1;
    }

    /// Appends a commit that has been applied to the board, and returns the log for the caller to
    /// sync. The caller holds the channel's lock.
    pub(super) fn append(&mut self, folder: &Folder, commit: &BoardCommit) -> Result<File> {
        let failed = |cause| folder.dir.error("write", FILE, cause);
        let mut file = folder.dir.open_or_create(FILE, OpenMode::Append)?;
        let end = self.position.bytes;
        let separator: &[u8] = if self.lacks_newline { b"\n" } else { b"" };
        let line = [separator, &log::encode(commit)?, b"\n"].concat();

        let has_torn_line = file.metadata().map_err(failed)?.len() > end;
        if has_torn_line {
            file.set_len(end).map_err(failed)?;
        }
        if let Err(cause) = file.write_all(&line) {
            let _ = file.set_len(end);
            return Err(failed(cause));
        }
        // The log may be new, so its entry in the folder must be durable too.
        if end == 0 {
            folder.dir.sync()?;
        }

        let offset = end + separator.len() as u64;
        self.offsets_since_snapshot.add(commit, offset);
        self.advance_past(&line);
        Ok(file)
    }

    /// A task's steps with their times, as far as they can be read.
    pub(super) fn history(&self, id: TaskId) -> Result<Vec<(Timestamp, TaskStep)>> {
        let Some(file) = &self.log else {
            return Ok(Vec::new());
        };
        let mut history = Vec::new();
        for offset in self.line_offsets(id)? {
            let Some(commit) = log::commit_at(file, offset)? else {
                break;
            };
            for step in commit.steps {
                if step.task == id && log::is_in_history(&step) {
                    history.push((commit.at, step));
                }
            }
        }
        Ok(history)
    }

    fn line_offsets(&self, id: TaskId) -> Result<Vec<u64>> {
        let mut offsets = match &self.stored {
            Some(stored) => stored.line_offsets(id)?,
            None => Vec::new(),
        };
        offsets.extend(self.offsets_since_snapshot.of(id));
        Ok(offsets)
    }

    pub(super) fn newest_finished(&self) -> Result<NewestFinished> {
        self.stored_newest_finished.updated(&self.board)
    }

    /// Spares later readers the lines that this one has folded, if there were many. Call it only
    /// while the board is what the log folds to.
    pub(super) fn save_snapshot(&self, folder: &Folder) {
        let is_due = self.lines_since_snapshot >= LINES_PER_SNAPSHOT
            && self.damage.is_none()
            && !self.lacks_newline;
        if is_due && let Some(log) = &self.log {
            // In a home that we cannot write, the next reader folds them again.
            let _ = self.write_snapshot(folder, log);
        }
    }

    fn write_snapshot(&self, folder: &Folder, log: &File) -> Result<()> {
        let mut writer = SnapshotWriter::default();
        for id in self.board.ids(|_| true) {
            match self.unchanged_record(id) {
                Some(encoded) => writer.push_encoded(&encoded),
                None => writer.push(&TaskRecord {
                    task: self.board.task(id)?,
                    line_offsets: self.line_offsets(id)?,
                })?,
            }
        }
        let outline = self.board.outline();
        writer.write(folder, log, self.position, outline, self.newest_finished()?)
    }

    /// A task's record in the old snapshot, if that can be copied as it is.
    fn unchanged_record(&self, id: TaskId) -> Option<Vec<u8>> {
        if self.board.touched(id).is_some() {
            return None;
        }
        self.stored.as_ref()?.records.encoded(id)
    }
}

fn describe_damage(folder: &Folder, line_number: u64, cause: Error) -> Error {
    let place = format!("line {line_number}: {}", cause.message);
    let remedy = "this board is held until you mend that line, or remove it with all after it";
    json::damaged(&folder.dir, FILE, &place).hint(cause.hint.unwrap_or(remedy.into()))
}
