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
    /// Returns the saved draft, which is empty if there is none.
    pub fn draft(&self, to: &DraftTarget) -> Result<String> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(String::new());
        };
        let stored: Option<DraftFile> = json::read(self, &dir, &to.file_name())?;
        Ok(stored.unwrap_or_default().text)
    }

    /// Saves a draft, or removes it if `text` is empty.
    pub fn save_draft(&self, to: &DraftTarget, text: &str) -> Result<()> {
        if !text.is_empty() {
            let draft = DraftFile { text: text.into() };
            return json::write(&self.ensure_dir(DIR)?, &to.file_name(), &draft);
        }
        match self.dir(DIR)? {
            Some(dir) => dir.remove(&to.file_name()),
            None => Ok(()),
        }
    }
}
