//! Adds commits to a board's log, and posts their notes.
//!
//! A commit is written before its notes. If its writer is killed in between, the next writer or the
//! server posts them.

use std::fs::File;

use super::loaded::LoadedBoard;
use super::log::FILE;
use crate::board::{BoardCommit, TaskStep, notes};
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::{Body, FileName, Handle, Message, MessageId};
use crate::store::Attempt;
use crate::store::channel::disk::Locked;
use crate::store::log::messages::{self, Written};
use crate::store::log::{deletions, threads};
use crate::{Error, Result};

/// Which of a commit's notes are to be posted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NotesToPost {
    /// The commit is new, so none can be there yet.
    All,
    /// Each is looked for first, and one that has been deleted stays so.
    Missing,
}

/// A board that no other process is writing.
pub(super) struct BoardWriter {
    pub loaded: LoadedBoard,
    folder: Locked,
    unsynced_log: Option<File>,
    unsynced_notes: Vec<Written>,
}

impl BoardWriter {
    /// First posts any notes that the last writer was killed before posting.
    pub fn new(folder: Locked, mut loaded: LoadedBoard) -> Self {
        let last_commit = loaded.last_commit.take();
        let mut writer = Self {
            loaded,
            folder,
            unsynced_log: None,
            unsynced_notes: Vec::new(),
        };
        // In a shared channel, the host that has decided on a commit posts its notes.
        if let Some(commit) = last_commit
            && commit.host.is_none()
        {
            writer.post_notes(&commit, NotesToPost::Missing);
        }
        writer
    }

    pub fn append(&mut self, commit: &BoardCommit) -> Result<()> {
        self.unsynced_log = Some(self.loaded.append(&self.folder, commit)?);
        Ok(())
    }

    /// The commit has happened, so a note that cannot be posted is only reported, and holds up no
    /// other.
    pub fn post_notes(&mut self, commit: &BoardCommit, which: NotesToPost) {
        for step in commit.steps.iter().filter(|step| !step.is_quiet) {
            let posted = self.post_note(step, which);
            self.folder.home.or_report(posted);
        }
    }

    fn post_note(&mut self, step: &TaskStep, which: NotesToPost) -> Result<()> {
        let file = notes::file(step, &self.loaded.board.task(step.task)?);
        if which == NotesToPost::Missing && self.was_posted(&file, &step.note)? {
            return Ok(());
        }
        let written = self.append_note(&file, &self.note_of(step)?)?;
        self.unsynced_notes.push(written);
        Ok(())
    }

    /// Whether a note is there, or has been deleted by itself or with its task's brief.
    fn was_posted(&self, file: &FileName, note: &MessageId) -> Result<bool> {
        if let Some(mut conversation) = self.folder.read(file)?
            && conversation.find(note)?.is_some()
        {
            return Ok(true);
        }
        let brief = file.parent().unwrap_or(note);
        Ok(deletions::has(&self.folder, file, note)?
            || deletions::has(&self.folder, &FileName::Root, brief)?)
    }

    /// A text that is too long for a message is cut, and names the command that shows it whole.
    fn note_of(&self, step: &TaskStep) -> Result<Message> {
        let text = notes::text(step);
        let body = text.parse().or_else(|_| {
            let command = format!("`desk tasks show {} {}`", self.folder.name, step.task);
            Body::abridge(&text, Some(&command))
        })?;
        ids::message(Some(step.note.clone()), &Handle::desk(), &body)
    }

    fn append_note(&self, file: &FileName, note: &Message) -> Result<Written> {
        let append = || messages::append(&self.folder, file, note, Attempt::First);
        let appended = append();
        if let Err(error) = &appended
            && error.kind == Kind::NotFound
            && let Some(brief) = file.parent()
        {
            // The brief has been deleted, or is still on its way from another host.
            threads::ensure(&self.folder, brief)?;
            return append();
        }
        appended
    }

    /// Unlocks the channel and then syncs, so that concurrent writers can share one flush.
    pub fn finish(self) -> Result<()> {
        let folder = self.folder.unlock();
        if let Some(log) = self.unsynced_log
            && let Err(cause) = log.sync_data()
        {
            let error = Error {
                kind: Kind::Unsynced,
                ..folder.dir.error("sync", FILE, cause)
            };
            return Err(error.hint(format!(
                "it may have happened: see desk tasks list {} --all",
                folder.name
            )));
        }

        let synced = self.unsynced_notes.into_iter().try_for_each(Written::sync);
        folder.home.or_report(synced);
        self.loaded.save_snapshot(&folder);
        Ok(())
    }
}
