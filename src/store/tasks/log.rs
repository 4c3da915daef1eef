//! `_tasks.jsonl`: a board's events, one a line. No line is ever taken away.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use serde::Deserialize;

use super::snapshot::{self, BoardSnapshot, Mark};
use crate::board::{Board, BoardCommit, Task, TaskSource};
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::json;
use crate::protocol::team::task::TaskId;
use crate::protocol::text;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

pub const FILE: &str = "_tasks.jsonl";

/// No event is larger, even one that blocks thousands of tasks.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

/// A snapshot is made once this many lines have had to be folded.
const LINES_PER_SNAPSHOT: u64 = 48;

/// A board, as far as its log could be read.
#[derive(Default)]
pub struct LoadedBoard {
    pub board: Board,
    /// What stands in the way of the rest of the log. While there is any, the board is held.
    pub damage: Option<Error>,
    /// The last event, unless the snapshot has it.
    pub(super) last: Option<BoardCommit>,
    pub(super) mark: Mark,
    folded: u64,
    lacks_newline: bool,
    snapshot: Option<BoardSnapshot>,
    file: Option<Rc<File>>,
}

/// A snapshot's tasks. Should it turn out to be damaged, they are folded from the log again.
struct Shelved {
    snapshot: BoardSnapshot,
    log: Rc<File>,
    /// How many events the snapshot stands for.
    events: u64,
    refolded: OnceCell<Result<Board>>,
}

impl TaskSource for Shelved {
    fn task(&self, id: TaskId) -> Result<Task> {
        let refold = || {
            let mut board = Board::default();
            each_line(&self.log, 0, |line| {
                if !line.trim_ascii().is_empty() {
                    board.apply(&parse(line)?)?;
                }
                Ok(board.events() < self.events)
            })
            .map(|()| board)
        };
        let from_log = || {
            self.refolded
                .get_or_init(refold)
                .as_ref()
                .map_err(Error::clone)?
                .task(id)
        };
        self.snapshot.task(id).map_or_else(from_log, Ok)
    }
}

/// Parses a line of the log, or of the stream that a fleet has in its place.
pub fn parse(line: &[u8]) -> Result<BoardCommit> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    let line = text::decode(line)?;
    let event: serde_json::Result<BoardCommit> = serde_json::from_str(&line);
    let version = match &event {
        Ok(event) => event.version,
        Err(_) => serde_json::from_str(&line).map_or(0, |Version { version }| version),
    };
    if version > BoardCommit::VERSION {
        return Err(
            Error::refused(format!("it has version {version}, from a newer desk"))
                .hint("upgrade desk"),
        );
    }
    event.map_err(|cause| Error::refused(text::excerpt(&cause.to_string(), 200)))
}

pub fn encode(event: &BoardCommit) -> Result<Vec<u8>> {
    serde_json::to_vec(event).map_err(|cause| Error::failed(cause.to_string()))
}

/// Reads a file from a position of its own, since a fold may start another.
struct PositionedReader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.file
            .read_at(buffer, self.offset)
            .inspect(|count| self.offset += *count as u64)
    }
}

/// Visits each line from `offset` on, with its line ending, until `visit` returns false.
pub(super) fn each_line(
    file: &File,
    offset: u64,
    mut visit: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<()> {
    let failed = |cause| Error::io("read", FILE.as_ref(), cause);

    let mut reader = BufReader::with_capacity(32 * 1024, PositionedReader { file, offset });
    let mut line = Vec::new();
    while reader
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)
        .map_err(failed)?
        > 0
        && visit(&line)?
    {
        line.clear();
    }
    Ok(())
}

/// `None` if the channel has never had a task.
pub(super) fn load(folder: &Folder) -> Result<Option<LoadedBoard>> {
    let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
        return Ok(None);
    };
    let file = Rc::new(file);
    let mut loaded = LoadedBoard::default();
    if let Some((snapshot, outline, mark)) = snapshot::open(folder, &file) {
        (loaded.mark, loaded.snapshot) = (mark, Some(snapshot.clone()));
        let shelf = Shelved {
            snapshot,
            log: file.clone(),
            events: outline.events(),
            refolded: OnceCell::new(),
        };
        loaded.board = Board::new(outline, Box::new(shelf));
    }
    each_line(&file, loaded.mark.end, |line| loaded.fold(folder, line))?;
    loaded.file = Some(file);
    Ok(Some(loaded))
}

impl LoadedBoard {
    /// The board, unless its log is damaged.
    pub fn whole(self) -> Result<Board> {
        self.damage.map_or(Ok(self.board), Err)
    }

    /// Returns whether the log goes on after this line.
    fn fold(&mut self, folder: &Folder, line: &[u8]) -> Result<bool> {
        let is_whole = line.ends_with(b"\n");
        if !line.trim_ascii().is_empty() {
            let cause = match parse(line) {
                // Its writer was killed, or is at work just now. Nobody has been told of this event.
                Err(_) if !is_whole && !line.contains(&b'\r') => return Ok(false),
                parsed => parsed
                    .and_then(|event| self.board.apply(self.last.insert(event)))
                    .err(),
            };
            match cause {
                Some(error) if error.kind == Kind::Failed => return Err(error),
                Some(Error { message, hint, .. }) => {
                    let place = format!("line {}: {message}", self.mark.lines + 1);
                    let remedy = "this board is held until you mend that line, or remove it with all after it";
                    self.damage = Some(
                        json::damaged(&folder.dir, FILE, &place)
                            .hint(hint.unwrap_or(remedy.into())),
                    );
                    return Ok(false);
                }
                None => {}
            }
        }
        self.pass(line);
        Ok(true)
    }

    fn pass(&mut self, line: &[u8]) {
        self.lacks_newline = !line.ends_with(b"\n");
        self.mark.end += line.len() as u64;
        self.mark.lines += 1;
        self.folded += 1;
    }

    /// Appends an event that the board has had, and returns the log for the caller to sync. The
    /// caller holds the channel's lock.
    pub(super) fn append(&mut self, folder: &Folder, event: &BoardCommit) -> Result<File> {
        let failed = |cause| folder.dir.error("write", FILE, cause);
        let mut file = folder.dir.open_or_create(FILE, OpenMode::Append)?;
        let start: &[u8] = if self.lacks_newline { b"\n" } else { b"" };
        let line = [start, &encode(event)?, b"\n"].concat();
        if file.metadata().map_err(failed)?.len() > self.mark.end {
            file.set_len(self.mark.end).map_err(failed)?;
        }
        if let Err(cause) = file.write_all(&line) {
            let _ = file.set_len(self.mark.end);
            return Err(failed(cause));
        }
        if self.mark.end == 0 {
            folder.dir.sync()?;
        }
        self.pass(&line);
        Ok(file)
    }

    /// Spares later readers the lines that this one has folded, if there were many. Call it only
    /// while the board is what the log folds to.
    pub(super) fn save_snapshot(&self, folder: &Folder) {
        let is_due =
            self.folded >= LINES_PER_SNAPSHOT && self.damage.is_none() && !self.lacks_newline;
        if let Some(log) = self.file.as_ref().filter(|_| is_due) {
            // In a home that we cannot write, the next reader folds them again.
            let _ = snapshot::write(folder, log, &self.board, self.snapshot.as_ref(), self.mark);
        }
    }
}
