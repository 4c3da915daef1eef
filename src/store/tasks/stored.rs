//! The tasks of a snapshot. If it turns out to be damaged, they are folded from the log again.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::log::{self, LineOffsets};
use super::snapshot::SnapshotRecords;
use crate::board::{Board, Task, TaskSource};
use crate::protocol::team::task::TaskId;
use crate::{Error, Result};

pub(super) struct StoredTasks {
    pub records: SnapshotRecords,
    log: Rc<File>,
    /// How many commits the snapshot stands for.
    commits: u64,
    refolded: OnceCell<Result<Refolded>>,
}

/// All that a sound snapshot would have had.
#[derive(Default)]
struct Refolded {
    board: Board,
    line_offsets: LineOffsets,
}

impl StoredTasks {
    pub fn new(records: SnapshotRecords, log: Rc<File>, commits: u64) -> Self {
        Self {
            records,
            log,
            commits,
            refolded: OnceCell::new(),
        }
    }

    /// Where the log has a task's history, up to the snapshot.
    pub fn line_offsets(&self, id: TaskId) -> Result<Vec<u64>> {
        if !self.records.has(id) {
            return Ok(Vec::new());
        }
        match self.records.line_offsets(id) {
            Some(offsets) => Ok(offsets),
            None => Ok(self.refolded()?.line_offsets.of(id).to_vec()),
        }
    }

    fn refolded(&self) -> Result<&Refolded> {
        let refolded = self.refolded.get_or_init(|| self.refold());
        refolded.as_ref().map_err(Error::clone)
    }

    fn refold(&self) -> Result<Refolded> {
        let mut refolded = Refolded::default();
        let mut offset = 0;
        log::each_line(&self.log, 0, |line| {
            if refolded.board.events() == self.commits {
                return Ok(ControlFlow::Break(()));
            }
            if !log::is_blank(line) {
                let commit = log::parse(line)?;
                refolded.board.apply(&commit)?;
                refolded.line_offsets.add(&commit, offset);
            }
            offset += line.len() as u64;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(refolded)
    }
}

impl TaskSource for Rc<StoredTasks> {
    fn task(&self, id: TaskId) -> Result<Task> {
        match self.records.task(id) {
            Some(task) => Ok(task),
            None => self.refolded()?.board.task(id),
        }
    }
}
