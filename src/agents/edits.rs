//! Saves the files that a turn's tool calls edit, for `ta agent changes`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::tool_call::ToolCall;
use crate::Result;
use crate::protocol::agent::turn::ToolStatus;
use crate::store::{Content, Transcript};

/// The files that unfinished tool calls are editing.
#[derive(Default)]
pub struct OpenEdits(HashMap<PathBuf, EarlierContent>);

/// How the transcript came to have what a file held before it was edited.
enum EarlierContent {
    SavedForThisCall(Content),
    AlreadySaved,
}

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
        let earlier = if was_saved {
            EarlierContent::SavedForThisCall(before)
        } else {
            EarlierContent::AlreadySaved
        };
        self.0.insert(path.to_owned(), earlier);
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
        // A copy that was saved too late is replaced by one worked out from the call's diffs.
        if let Some(EarlierContent::SavedForThisCall(saved)) = self.0.remove(path)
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

/// Whether desk's copy of a file was probably taken after the call had begun to write. An agent
/// that asks no permission does not wait for desk. The signs are a copy that equals the call's
/// result, or an empty copy.
fn was_saved_too_late(call: &ToolCall, saved: &Content, after: &Content) -> bool {
    call.status == ToolStatus::Completed
        && !call.has_asked
        && (saved == after || *saved == Content::Bytes(Vec::new()))
}
