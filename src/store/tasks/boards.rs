//! Reads and changes the boards of a home's channels.

use std::ops::ControlFlow;
use std::path::PathBuf;

use jiff::Timestamp;
use memchr::memmem::Finder;

use super::loaded::LoadedBoard;
use super::log::{self, FILE};
use super::redaction;
use super::shown::{self, Shown};
use super::writer::{BoardWriter, NotesToPost};
use crate::board::{Board, BoardCommit, LandingPolicy, TaskStep};
use crate::fs::dir::OpenMode;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Body, ChannelName, Entry, Handle, HostName};
use crate::store::teams::TeamRecord;
use crate::store::{Disk, Store};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Boards<'a> {
    disk: &'a Disk,
}

impl<'a> Boards<'a> {
    /// Fails if the store is not the markdown files.
    pub fn of(store: &'a dyn Store) -> Result<Self> {
        match store.disk() {
            Some(disk) => Ok(Self { disk }),
            None => Err(Error::refused("this store keeps no tasks")),
        }
    }

    /// `None` if the channel has never had a task.
    pub fn load(self, channel: &ChannelName) -> Result<Option<LoadedBoard>> {
        let folder = self.disk.open(channel)?;
        let Some(mut loaded) = LoadedBoard::load(&folder)? else {
            return Ok(None);
        };
        loaded.save_snapshot(&folder);
        loaded.board.policy = self.landing_policy(channel)?;
        Ok(Some(loaded))
    }

    fn landing_policy(self, channel: &ChannelName) -> Result<Option<LandingPolicy>> {
        let team = self.disk.home().team(channel)?;
        Ok(team.as_ref().map(TeamRecord::terms))
    }

    pub fn is_shared(self, channel: &ChannelName) -> bool {
        self.disk.is_shared(channel)
    }

    /// Locks the channel. Fails if its log is damaged.
    fn writer(self, channel: &ChannelName) -> Result<BoardWriter> {
        let folder = self.disk.lock(channel)?;
        let mut loaded = LoadedBoard::load(&folder)?.unwrap_or_default();
        if let Some(damage) = loaded.damage {
            return Err(damage);
        }
        loaded.board.policy = self.landing_policy(channel)?;
        Ok(BoardWriter::new(folder, loaded))
    }

    /// Posts those notes of the last commit that are missing.
    pub fn complete_notes(self, channel: &ChannelName) -> Result<()> {
        self.writer(channel)?.finish()
    }

    /// Runs `decide` while the channel is locked. It returns the commit that it has applied to the
    /// board, if any, and a value for the caller.
    pub fn change<T>(
        self,
        channel: &ChannelName,
        decide: impl FnOnce(&mut Board) -> Result<(Option<BoardCommit>, T)>,
    ) -> Result<T> {
        let mut writer = self.writer(channel)?;
        let (commit, value) = decide(&mut writer.loaded.board)?;
        if let Some(commit) = commit {
            writer.append(&commit)?;
            writer.post_notes(&commit, NotesToPost::All);
        }
        writer.finish()?;
        Ok(value)
    }

    /// Adds commits that were decided on without the lock, and returns how many were added. A
    /// commit whose number the log has already is left out.
    ///
    /// `host` is this host's name in a shared channel, and otherwise `None`. Only the commits made
    /// by `host` have their notes posted here, since each other host posts its own.
    pub fn add(
        self,
        channel: &ChannelName,
        commits: &[BoardCommit],
        host: Option<&HostName>,
    ) -> Result<usize> {
        let notes_to_post = match host {
            // A host that fetches its own commits again has posted their notes long ago.
            Some(_) => NotesToPost::Missing,
            None => NotesToPost::All,
        };
        let mut writer = self.writer(channel)?;
        let last_number = writer.loaded.board.events();

        let mut added = 0;
        for commit in commits.iter().filter(|commit| commit.number > last_number) {
            writer.loaded.board.apply(commit)?;
            writer.append(commit)?;
            if commit.host.as_ref() == host {
                writer.post_notes(commit, notes_to_post);
            }
            added += 1;
        }
        writer.finish()?;
        Ok(added)
    }

    /// Visits the commits whose lines contain `needle`, oldest first, as far as the log can be read.
    /// This reads the whole log.
    pub fn each_commit(
        self,
        channel: &ChannelName,
        needle: &str,
        mut visit: impl FnMut(BoardCommit),
    ) -> Result<()> {
        let folder = self.disk.open(channel)?;
        let Some(file) = folder.dir.open(FILE, OpenMode::Read)? else {
            return Ok(());
        };
        let finder = Finder::new(needle);
        log::each_line(&file, 0, |line| {
            if finder.find(line).is_none() || log::is_blank(line) {
                return Ok(ControlFlow::Continue(()));
            }
            let Ok(commit) = log::parse(line) else {
                return Ok(ControlFlow::Break(()));
            };
            visit(commit);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The steps of one task, each with its commit's time. The snapshot says which lines to read.
    pub fn history(self, channel: &ChannelName, id: TaskId) -> Result<Vec<(Timestamp, TaskStep)>> {
        match LoadedBoard::load(&self.disk.open(channel)?)? {
            Some(loaded) => loaded.history(id),
            None => Ok(Vec::new()),
        }
    }

    /// The last tasks that came into a finished state, newest first. There are at most
    /// [`MAX_NEWEST_FINISHED`](super::MAX_NEWEST_FINISHED).
    pub fn newest_finished(self, channel: &ChannelName, state: TaskState) -> Result<Vec<TaskId>> {
        match LoadedBoard::load(&self.disk.open(channel)?)? {
            Some(loaded) => Ok(loaded.newest_finished()?.ids(state)),
            None => Ok(Vec::new()),
        }
    }

    /// Whether the log may have a copy of this message's text. It copies only desk's own notes, and
    /// answers in their threads.
    pub fn may_have_copy(entry: &Entry) -> bool {
        entry.message.author.is_desk() || entry.conversation.file.parent().is_some()
    }

    /// Changes the log's copy of a message that has been edited. With no `new_body`, the message has
    /// been deleted. Returns whether the log had a copy.
    pub fn redact(self, old: &Entry, new_body: Option<&Body>) -> Result<bool> {
        if !Self::may_have_copy(old) {
            return Ok(false);
        }
        let folder = self.disk.lock(&old.conversation.channel)?;
        redaction::apply(&folder, old, new_body)
    }

    pub fn shown_to(self, channel: &ChannelName, member: &Handle) -> Option<Shown> {
        shown::read(&self.disk.open(channel).ok()?, member)
    }

    /// A failure is only reported, since the member is then shown the same again.
    pub fn mark_shown(self, channel: &ChannelName, member: &Handle, shown: &Shown) {
        let folder = self.disk.open(channel);
        let written = folder.and_then(|folder| shown::write(&folder, member, shown));
        self.disk.home().or_report(written);
    }

    /// Moves the log out of the way, with its bytes intact. Returns its new path.
    pub fn set_aside(self, channel: &ChannelName) -> Result<PathBuf> {
        let folder = self.disk.lock(channel)?;
        let name = folder.dir.set_aside(FILE)?;
        Ok(folder.dir.path_of(&name))
    }
}
