//! `state/drafts/`: what the operator has typed and not sent.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::Conversation;
use crate::protocol::agent::AgentId;
use crate::store::Home;

const DIR: &str = "state/drafts";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DraftTarget {
    Conversation(Conversation),
    Agent(AgentId),
}

impl DraftTarget {
    fn file_name(&self) -> String {
        match self {
            Self::Conversation(Conversation { channel, file }) => {
                format!("channel.{channel}.{file}.json")
            }
            Self::Agent(id) => format!("agent.{id}.json"),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct DraftFile {
    text: String,
}

impl Versioned for DraftFile {}

impl Home {
    pub fn draft(&self, to: &DraftTarget) -> Result<String> {
        let stored = self
            .dir(DIR)?
            .map(|dir| json::read::<DraftFile>(self, &dir, &to.file_name()));
        Ok(stored.transpose()?.flatten().unwrap_or_default().text)
    }

    pub fn save_draft(&self, to: &DraftTarget, text: &str) -> Result<()> {
        match text {
            "" => self
                .dir(DIR)?
                .map_or(Ok(()), |dir| dir.remove(&to.file_name())),
            _ => json::write(
                &self.ensure_dir(DIR)?,
                &to.file_name(),
                &DraftFile { text: text.into() },
            ),
        }
    }
}
