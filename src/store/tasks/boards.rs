//! Reads boards, and adds events to them together with their notes.
//!
//! An event is written before its notes. If its writer is killed in between, the next writer or the
//! server posts them.

use std::fs::File;

use super::log::{self, FILE, LoadedBoard};
use super::redaction;
use crate::board::{Board, BoardCommit, LandingPolicy, TaskEvent, TaskStep, notes};
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::ids;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Body, ChannelName, Entry, FileName, Handle, HostName};
use crate::store::channel::disk::Locked;

use crate::store::log::messages::{self, Written};
use crate::store::log::{deletions, threads};
use crate::store::teams::TeamRecord;
use crate::store::{Attempt, Disk, Store};
use crate::{Error, Result};

/// The boards of a home's channels.
#[derive(Clone, Copy)]
pub struct Boards<'a>(&'a Disk);

/// A board that no other process is writing.
struct BoardWriter {
    folder: Locked,
    loaded: LoadedBoard,
    log: Option<File>,
    notes: Vec<Written>,
}

impl BoardWriter {
    fn post_note(&mut self, step: &TaskStep, is_repeat: bool) -> Result<()> {
        let folder = &self.folder;
        let file = notes::file(step, &self.loaded.board.task(step.task)?);
        if is_repeat {
            let found = folder
                .read(&file)?
                .map(|mut it| it.find(&step.note))
                .transpose()?;
            let brief = file.parent().unwrap_or(&step.note);
            if found.flatten().is_some()
                || deletions::has(folder, &file, &step.note)?
                || deletions::has(folder, &FileName::Root, brief)?
            {
                return Ok(());
            }
        }
        let text = notes::text(step);
        let whole = format!("desk tasks show {} {}", folder.name, step.task);
        let body = text
            .parse()
            .or_else(|_| Body::abridge(&text, Some(&format!("`{whole}`"))))?;
        let note = ids::message(Some(step.note.clone()), &Handle::desk(), &body)?;
        let append = || messages::append(folder, &file, &note, Attempt::First);
        let written = match (append(), file.parent()) {
            // The brief has been deleted, or is still on its way from another host.
            (Err(error), Some(brief)) if error.kind == Kind::NotFound => {
                threads::ensure(folder, brief).and_then(|()| append())
            }
            (written, _) => written,
        };
        self.notes.push(written?);
        Ok(())
    }

    /// The event has happened, so a note that cannot be posted is only reported, and holds up no other.
    fn post_notes(&mut self, event: &BoardCommit, is_repeat: bool) {
        for step in event.steps.iter().filter(|step| !step.is_quiet) {
            let posted = self.post_note(step, is_repeat);
            self.folder.home.or_report(posted);
        }
    }

    fn append(&mut self, event: &BoardCommit) -> Result<()> {
        self.loaded
            .append(&self.folder, event)
            .map(|log| self.log = Some(log))
    }

    /// Syncing outside the lock lets concurrent writers share one flush.
    fn commit(self) -> Result<()> {
        let Self {
            folder,
            loaded,
            log,
            notes,
        } = self;
        let folder = folder.unlock();
        if let Some(Err(cause)) = log.map(|log| log.sync_data()) {
            let error = Error {
                kind: Kind::Unsynced,
                ..folder.dir.error("sync", FILE, cause)
            };
            return Err(error.hint(format!(
                "it may have happened: see desk tasks list {} --all",
                folder.name
            )));
        }
        folder
            .home
            .or_report(notes.into_iter().try_for_each(Written::sync));
        loaded.save_snapshot(&folder);
        Ok(())
    }
}

impl<'a> Boards<'a> {
    /// Fails if the store is not the markdown files.
    pub fn of(store: &'a dyn Store) -> Result<Self> {
        store
            .disk()
            .map(Self)
            .ok_or_else(|| Error::refused("this store keeps no tasks"))
    }

    /// `None` if the channel has never had a task.
    pub fn load(self, channel: &ChannelName) -> Result<Option<LoadedBoard>> {
        let folder = self.0.open(channel)?;
        let Some(mut loaded) = log::load(&folder)? else {
            return Ok(None);
        };
        loaded.save_snapshot(&folder);
        loaded.board.policy = self.terms(channel)?;
        Ok(Some(loaded))
    }

    fn terms(self, channel: &ChannelName) -> Result<Option<LandingPolicy>> {
        Ok(self.0.home().team(channel)?.as_ref().map(TeamRecord::terms))
    }

    pub fn is_shared(self, channel: &ChannelName) -> bool {
        self.0.is_shared(channel)
    }

    fn writer(self, channel: &ChannelName) -> Result<BoardWriter> {
        let folder = self.0.lock(channel)?;
        let mut loaded = log::load(&folder)?.unwrap_or_default();
        loaded.damage.take().map_or(Ok(()), Err)?;
        loaded.board.policy = self.terms(channel)?;
        let last = loaded.last.take().filter(|event| event.host.is_none());
        let mut writer = BoardWriter {
            folder,
            loaded,
            log: None,
            notes: Vec::new(),
        };
        if let Some(last) = last {
            writer.post_notes(&last, true);
        }
        Ok(writer)
    }

    /// Posts those notes of the last event that are missing.
    pub fn complete_notes(self, channel: &ChannelName) -> Result<()> {
        self.writer(channel)?.commit()
    }

    /// Lets `decide` add an event while the channel is locked. Returns the board afterwards.
    pub fn change<T>(
        self,
        channel: &ChannelName,
        decide: impl FnOnce(&mut Board) -> Result<(Option<BoardCommit>, T)>,
    ) -> Result<T> {
        let mut writer = self.writer(channel)?;
        let (event, result) = decide(&mut writer.loaded.board)?;
        if let Some(event) = event {
            writer.append(&event)?;
            writer.post_notes(&event, false);
        }
        writer.commit().map(|()| result)
    }

    /// Adds events that were decided on without the lock, here or on other hosts, and posts the
    /// notes of `host`'s own. Those whose numbers are taken are left out. Returns how many were added.
    pub fn add(
        self,
        channel: &ChannelName,
        events: &[BoardCommit],
        host: Option<&HostName>,
    ) -> Result<usize> {
        let mut writer = self.writer(channel)?;
        let taken = writer.loaded.board.events();
        let new = Vec::from_iter(events.iter().filter(|event| event.number > taken));
        for event in &new {
            writer.loaded.board.apply(event)?;
            writer.append(event)?;
            if event.host.as_ref() == host {
                // A host that fetches its own events again has posted their notes long ago.
                writer.post_notes(event, host.is_some());
            }
        }
        writer.commit().map(|()| new.len())
    }

    /// Visits the events whose lines hold `needle`, oldest first, as far as the log can be read.
    pub fn each_event(
        self,
        channel: &ChannelName,
        needle: &str,
        mut visit: impl FnMut(BoardCommit),
    ) -> Result<()> {
        let folder = self.0.open(channel)?;
        let finder = memchr::memmem::Finder::new(needle);
        let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
            return Ok(());
        };
        log::each_line(&file, 0, |line| {
            let is_wanted = finder.find(line).is_some() && !line.trim_ascii().is_empty();
            Ok(!is_wanted || log::parse(line).map(&mut visit).is_ok())
        })
    }

    /// The steps of one task, each with its event's time. This reads the whole log.
    pub fn history(
        self,
        channel: &ChannelName,
        id: TaskId,
    ) -> Result<Vec<(jiff::Timestamp, TaskStep)>> {
        let mut steps = Vec::new();
        self.each_event(channel, &format!("\"{id}\""), |event| {
            let own = event.steps.into_iter().filter(|step| step.task == id);
            steps.extend(
                own.filter(|it| !matches!(it.event, TaskEvent::Reported { .. }))
                    .map(|it| (event.at, it)),
            );
        })?;
        Ok(steps)
    }

    /// A log has copies only of its own notes, and of answers in their threads.
    pub fn may_have_copy(
        Entry {
            conversation,
            message,
            ..
        }: &Entry,
    ) -> bool {
        message.author.is_desk() || conversation.file.parent().is_some()
    }

    /// Has the log follow an edit of a message, or with `None` its deletion.
    pub fn redact(self, was: &Entry, now: Option<&Body>) -> Result<()> {
        if Self::may_have_copy(was) {
            redaction::apply(&self.0.lock(&was.conversation.channel)?, was, now)?;
        }
        Ok(())
    }

    /// Moves the log out of the way, with its bytes intact. Returns its new path.
    pub fn set_aside(self, channel: &ChannelName) -> Result<std::path::PathBuf> {
        let folder = self.0.lock(channel)?;
        folder
            .dir
            .set_aside(FILE)
            .map(|name| folder.dir.path_of(&name))
    }
}
