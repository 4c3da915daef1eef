//! The ids of the answers to keyed questions, as desk 0.1.0 kept them for rounds that it then forgot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::post_keys::KEYS;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, Handle, MessageId};
use crate::store::Disk;

/// The id of each headless member's answer to one keyed question.
#[derive(Default, Serialize, Deserialize)]
struct Jobs {
    answers: BTreeMap<Handle, MessageId>,
}

impl Versioned for Jobs {}

impl Disk {
    pub fn old_answer_ids(
        &self,
        channel: &ChannelName,
        question: &MessageId,
    ) -> Result<BTreeMap<Handle, MessageId>> {
        let Some(dir) = self.open(channel)?.dir.dir(KEYS)? else {
            return Ok(BTreeMap::new());
        };
        let stored: Option<Jobs> = json::read(self.home(), &dir, &format!("{question}.json"))?;
        Ok(stored.unwrap_or_default().answers)
    }
}
