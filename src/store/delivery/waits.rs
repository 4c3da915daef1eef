//! `channels/_engine/waits/`: what `wait` last gave each member. The server reads it to learn which
//! round that member's posts continue.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::queues::EngineFiles;
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::{ChannelName, Handle, Place};

const DIR: &str = "waits";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WaitRecord {
    /// The last message that it was given, in any channel that it waited in, and when.
    pub taken: Option<(ChannelName, Place, Timestamp)>,
    /// It has had the hand-offs that a person continued up to this time.
    pub continued: Timestamp,
}

impl Versioned for WaitRecord {}

fn name(channel: &ChannelName, member: &Handle, extension: &str) -> String {
    format!("{channel}.{}.{extension}", member.lowercase())
}

impl EngineFiles {
    fn waits(&self) -> Option<Dir> {
        self.dir().ok()??.dir(DIR).ok()?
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
        let dir = self.ensure_dir()?.ensure_dir(DIR)?;
        let mut draft = dir.draft()?;
        draft.write(&json::encode(record)?)?;
        draft.replace(&name(channel, member, "json"))
    }

    /// Shows that the member is waiting, until the result is dropped. `None` if another wait does.
    pub fn show_waiting(&self, channel: &ChannelName, member: &Handle) -> Option<Lock> {
        Lock::try_take(&self.waits()?, &name(channel, member, "flock")).ok()?
    }

    pub fn is_waiting(&self, channel: &ChannelName, member: &Handle) -> bool {
        self.waits()
            .is_some_and(|dir| Lock::is_held(&dir, &name(channel, member, "flock")) == Ok(true))
    }

    /// Forgets the waits of one member, or of a whole channel.
    pub fn forget_waits(&self, channel: &ChannelName, member: Option<&Handle>) -> Result<()> {
        let Some(dir) = self.waits() else { return Ok(()) };
        let start =
            member.map_or_else(|| format!("{channel}."), |member| name(channel, member, ""));
        dir.names()?
            .iter()
            .filter(|name| name.starts_with(&start))
            .try_for_each(|name| dir.remove(name))
    }
}
