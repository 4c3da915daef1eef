//! Saves the files that a turn's tool calls edit, for `ta agent changes`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::tools::ToolCall;
use crate::Result;
use crate::protocol::agent::turn::ToolStatus;
use crate::store::{Content, Transcript};

/// The edits in progress. Each holds the file's earlier content if it began a new run of edits.
#[derive(Default)]
pub struct Edits(HashMap<PathBuf, Option<Content>>);

impl Edits {
    /// Call with each state of a call that changes files.
    pub fn follow(&mut self, transcript: &Transcript, call: &ToolCall, dir: &Path) -> Result<()> {
        for path in call.paths(dir) {
            if !self.0.contains_key(&path) {
                let before = Content::of(&path);
                let is_new = transcript.begin_edit(&path, &before)?;
                self.0.insert(path.clone(), is_new.then_some(before));
            }
            if call.status == ToolStatus::Unfinished {
                continue;
            }
            // An agent that asks no permission may write a file before we can save it. Then its
            // call succeeds with the file unchanged since we saved it, or we saved it empty. In
            // that case we recover the old content by undoing the call's diff.
            let after = Content::of(&path);
            if let Some(Some(saved)) = self.0.remove(&path)
                && call.status == ToolStatus::Completed
                && !call.has_asked
                && (saved == after || saved == Content::Bytes(Vec::new()))
                && let Some(before) = call.undo(&path, dir)
            {
                transcript.forget_edit(&path)?;
                transcript.begin_edit(&path, &before)?;
            }
            transcript.end_edit(&path, &after)?;
        }
        Ok(())
    }

    /// Ends the edits whose calls never finished.
    pub fn close(&mut self, transcript: &Transcript) -> Result<()> {
        self.0
            .drain()
            .try_for_each(|(path, _)| transcript.end_edit(&path, &Content::of(&path)))
    }
}
