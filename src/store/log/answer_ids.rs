//! The ids that the answers to a keyed question will have. They are stored apart from the round,
//! because a retry may come after the round's record is gone.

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
    /// Stores and returns `answers`. If `answers` is empty, returns what an earlier call stored.
    pub fn remember_jobs(
        &self,
        channel: &ChannelName,
        question: &MessageId,
        answers: BTreeMap<Handle, MessageId>,
    ) -> Result<BTreeMap<Handle, MessageId>> {
        let (dir, name) = (self.open(channel)?.dir.ensure_dir(KEYS)?, format!("{question}.json"));
        let stored: Jobs = json::read(self.home(), &dir, &name)?.unwrap_or_default();
        if answers.is_empty() || answers == stored.answers {
            return Ok(stored.answers);
        }
        let jobs = Jobs { answers };
        json::write(&dir, &name, &jobs).map(|()| jobs.answers)
    }
}
