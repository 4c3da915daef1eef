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
    /// The conversation's number, from 1. `None` means the latest.
    pub conversation: Option<u32>,
}

impl Operation for OpenHistory {
    type Reply = History;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.name;
        let named = show::require_even_if_deleted(cx.home, name)?;
        let latest = cx.home.newest_conversation(&named.agent)?;
        let number = self.conversation.unwrap_or(named.agent.conversation);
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
    /// There is no transcript until something has been said.
    transcript: Option<Transcript>,
}

impl History {
    pub fn title(&self) -> Result<Option<Line>> {
        match &self.transcript {
            Some(transcript) => Ok(transcript.summary()?.title),
            None => Ok(None),
        }
    }

    /// The offset of the first step within the last `bytes` bytes.
    pub fn start_of_last(&self, bytes: u64) -> Result<u64> {
        match &self.transcript {
            Some(transcript) => transcript.start_of_last(bytes),
            None => Ok(0),
        }
    }

    /// Visits the recorded steps from `offset` on, and returns where they end.
    pub fn read(&self, offset: u64, visit: impl FnMut(Recorded) -> Result<()>) -> Result<u64> {
        match &self.transcript {
            Some(transcript) => transcript.read(offset, visit),
            None => Ok(offset),
        }
    }

    /// Visits the steps of a turn under way that are not recorded yet.
    pub fn read_live(&self, visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
        match &self.transcript {
            Some(transcript) => transcript.read_shown(visit),
            None => Ok(()),
        }
    }

    pub fn changes(&self, visit: impl FnMut(FileChange) -> Result<()>) -> Result<()> {
        match &self.transcript {
            Some(transcript) => changes::changes(&self.named, transcript, visit),
            None => Ok(()),
        }
    }
}
