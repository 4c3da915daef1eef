//! Saves the files that a turn's tool calls edit, for `ta agent changes`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::tool_call::ToolCall;
use crate::Result;
use crate::protocol::agent::turn::ToolStatus;
use crate::store::{Content, Transcript};

/// The files that open calls are editing. Each has the content that was saved for it, or `None` if
/// the transcript already had its earlier content.
#[derive(Default)]
pub struct OpenEdits(HashMap<PathBuf, Option<Content>>);

impl OpenEdits {
    /// Call this with each state of a call that changes files.
    pub fn track(&mut self, transcript: &Transcript, call: &ToolCall, dir: &Path) -> Result<()> {
        for path in call.paths(dir) {
            if !self.0.contains_key(&path) {
                self.begin(transcript, &path)?;
            }
            if !call.is_open() {
                self.end(transcript, call, &path, dir)?;
            }
        }
        Ok(())
    }

    fn begin(&mut self, transcript: &Transcript, path: &Path) -> Result<()> {
        let before = Content::of(path);
        let was_saved = transcript.begin_edit(path, &before)?;
        self.0.insert(path.to_owned(), was_saved.then_some(before));
        Ok(())
    }

    fn end(
        &mut self,
        transcript: &Transcript,
        call: &ToolCall,
        path: &Path,
        dir: &Path,
    ) -> Result<()> {
        let after = Content::of(path);
        let saved = self.0.remove(path).flatten();
        if let Some(saved) = saved
            && was_saved_too_late(call, &saved, &after)
            && let Some(before) = call.content_before(path, dir)
        {
            transcript.forget_edit(path)?;
            transcript.begin_edit(path, &before)?;
        }
        transcript.end_edit(path, &after)
    }

    /// Ends the edits whose calls never finished.
    pub fn close(&mut self, transcript: &Transcript) -> Result<()> {
        for (path, _) in self.0.drain() {
            transcript.end_edit(&path, &Content::of(&path))?;
        }
        Ok(())
    }
}

/// An agent that asks no permission may write a file before desk can save it. Its call then
/// succeeds with the file unchanged since it was saved, or the file was saved while it was empty.
fn was_saved_too_late(call: &ToolCall, saved: &Content, after: &Content) -> bool {
    call.status == ToolStatus::Completed
        && !call.has_asked
        && (saved == after || *saved == Content::Bytes(Vec::new()))
}
