//! Reads `_keys/<question>.json`, where desk 0.1.0 kept the ids of the answers to a keyed question.
//!
//! That version forgot old rounds, so for those this file is the only record. Nothing writes it
//! now.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::post_keys::KEYS_DIR;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, Handle, MessageId};
use crate::store::Disk;

/// The id of each headless member's answer to one keyed question.
#[derive(Default, Serialize, Deserialize)]
struct AnswerIdsFile {
    answers: BTreeMap<Handle, MessageId>,
}

impl Versioned for AnswerIdsFile {}

impl Disk {
    pub fn old_answer_ids(
        &self,
        channel: &ChannelName,
        question: &MessageId,
    ) -> Result<BTreeMap<Handle, MessageId>> {
        let Some(dir) = self.open(channel)?.dir.dir(KEYS_DIR)? else {
            return Ok(BTreeMap::new());
        };
        let stored: Option<AnswerIdsFile> =
            json::read(self.home(), &dir, &format!("{question}.json"))?;
        Ok(stored.unwrap_or_default().answers)
    }
}
