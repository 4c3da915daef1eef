//! Reading one of an agent's conversations.

use super::changes::{self, FileChange};
use super::show;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{Line, NamedAgent, SessionName};
use crate::store::{Recorded, Transcript};
use crate::{Error, Result};

/// Opens a conversation of an agent, even of a deleted one.
pub struct OpenHistory {
    pub name: SessionName,
    /// Counted from 1. By default, the latest.
    pub conversation: Option<u32>,
}

impl Operation for OpenHistory {
    type Reply = History;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.name;
        let named = show::living_or_deleted(cx.home, name)?;
        let latest = named.agent.conversation;
        let number = self.conversation.unwrap_or(latest);
        if !(1..=latest).contains(&number) {
            return Err(Error::not_found(format!(
                "{name} has conversations 1 to {latest}, and no {number}"
            )));
        }
        Ok(History {
            transcript: Transcript::find(cx.home, &named.agent.id, number)?,
            named,
        })
    }
}

/// One conversation of an agent, for reading.
pub struct History {
    pub named: NamedAgent,
    /// `None` if nothing has been said in it.
    transcript: Option<Transcript>,
}

impl History {
    pub fn title(&self) -> Result<Option<Line>> {
        self.transcript
            .as_ref()
            .map_or(Ok(None), |transcript| Ok(transcript.summary()?.title))
    }

    /// The offset of the first step within the last `bytes` bytes.
    pub fn start_of_last(&self, bytes: u64) -> Result<u64> {
        self.transcript
            .as_ref()
            .map_or(Ok(0), |transcript| transcript.start_of_last(bytes))
    }

    /// Visits the recorded steps from `offset` on, and returns where they end.
    pub fn read(&self, offset: u64, visit: impl FnMut(Recorded) -> Result<()>) -> Result<u64> {
        self.transcript
            .as_ref()
            .map_or(Ok(offset), |transcript| transcript.read(offset, visit))
    }

    /// Visits the steps of a turn under way that are not recorded yet.
    pub fn read_live(&self, visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
        self.transcript
            .as_ref()
            .map_or(Ok(()), |transcript| transcript.read_shown(visit))
    }

    pub fn changes(&self, visit: impl FnMut(FileChange) -> Result<()>) -> Result<()> {
        self.transcript.as_ref().map_or(Ok(()), |transcript| {
            changes::changes(&self.named, transcript, visit)
        })
    }
}
