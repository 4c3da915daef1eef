//! `channels/_engine/waits/`: what `wait` last gave each member. The server reads it to learn which
//! round that member's posts continue.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::queues::EngineFiles;
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::{ChannelName, Handle, Member, Place, text};

pub(super) const DIR: &str = "waits";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WaitRecord {
    /// `wait` has shown the member every held message that a person continued up to this time.
    pub continued: Timestamp,
}

impl Versioned for WaitRecord {}

/// The last message that `wait` gave a session or a script, in any channel, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Taken {
    pub channel: ChannelName,
    pub place: Place,
    pub at: Timestamp,
}

impl Versioned for Taken {}

/// The name of the file with a member's [`Taken`]. A script has no session, so it is known by its
/// handle. The leading `_` keeps these names apart from those that begin with a channel's name.
fn taken_name(member: &Member) -> String {
    match &member.session {
        Some(session) => {
            format!(
                "_session.{:016x}.json",
                text::digest(session.as_str().as_bytes())
            )
        }
        None => format!("_script.{}.json", member.handle.lowercase()),
    }
}

pub(super) fn name(channel: &ChannelName, member: &Handle, extension: &str) -> String {
    format!("{channel}.{}.{extension}", member.lowercase())
}

impl EngineFiles {
    fn waits(&self) -> Option<Dir> {
        self.dir().ok()??.dir(DIR).ok()?
    }

    pub(crate) fn ensure_waits(&self) -> Result<Dir> {
        self.ensure_dir()?.ensure_dir(DIR)
    }

    /// `None` if the member has never waited in this channel.
    pub fn wait_record(&self, channel: &ChannelName, member: &Handle) -> Option<WaitRecord> {
        json::read_cache(&self.waits()?, &name(channel, member, "json"))
    }

    pub fn save_wait_record(
        &self,
        channel: &ChannelName,
        member: &Handle,
        record: &WaitRecord,
    ) -> Result<()> {
        self.save_wait(&name(channel, member, "json"), record)
    }

    pub fn taken(&self, member: &Member) -> Option<Taken> {
        json::read_cache(&self.waits()?, &taken_name(member))
    }

    pub fn save_taken(&self, member: &Member, taken: &Taken) -> Result<()> {
        self.save_wait(&taken_name(member), taken)
    }

    fn save_wait(&self, name: &str, content: &impl Versioned) -> Result<()> {
        let dir = self.ensure_waits()?;
        let mut draft = dir.draft()?;
        draft.write(&json::encode(content)?)?;
        draft.replace(name)
    }

    /// Marks the member as waiting, until the returned lock is dropped. `None` if another wait
    /// holds that lock, or if it cannot be taken.
    pub fn show_waiting(&self, channel: &ChannelName, member: &Handle) -> Option<Lock> {
        Lock::try_take(&self.waits()?, &name(channel, member, "flock")).ok()?
    }

    pub fn is_waiting(&self, channel: &ChannelName, member: &Handle) -> bool {
        self.waits()
            .is_some_and(|dir| Lock::is_held(&dir, &name(channel, member, "flock")) == Ok(true))
    }

    /// Like [`Self::is_waiting`], for asking about many members, of which few have ever waited.
    pub fn waiters(self) -> impl Fn(&ChannelName, &Handle) -> bool {
        let names = self.waits().and_then(|dir| dir.names().ok());
        let names: BTreeSet<_> = names.into_iter().flatten().collect();
        move |channel, member| {
            names.contains(&name(channel, member, "flock")) && self.is_waiting(channel, member)
        }
    }

    /// Forgets the waits of one member, or of a whole channel.
    pub fn forget_waits(&self, channel: &ChannelName, member: Option<&Handle>) -> Result<()> {
        let Some(dir) = self.waits() else {
            return Ok(());
        };
        let prefix = match member {
            Some(member) => name(channel, member, ""),
            None => format!("{channel}."),
        };
        dir.names()?
            .iter()
            .filter(|name| name.starts_with(&prefix))
            .try_for_each(|name| dir.remove(name))
    }
}
