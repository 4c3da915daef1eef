//! Answers that have been paid for, and cannot be posted yet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::answers::AnswerPoster;
use crate::Result;
use crate::protocol::MessageId;
use crate::protocol::session::queue::Job;
use crate::runtime::locked;
use crate::store::Ledger;
use crate::store::ledger::Unposted;

/// They are kept in the ledger, or else here, since a full disk is one reason that a post fails.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<HashMap<MessageId, Unposted>>>);

impl Outbox {
    pub fn of(&self, ledger: &Ledger, job: &Job) -> Result<Option<Unposted>> {
        let known = locked(&self.0).get(&job.answer_id).cloned();
        known.map_or_else(|| ledger.unposted(job), |known| Ok(Some(known)))
    }

    /// Posts what a job has come to, or keeps it for the job's next try.
    pub fn post(&self, scribe: &AnswerPoster, unposted: Unposted, was_kept: bool) -> Result<()> {
        let job = &scribe.job;
        let id = &scribe.job.answer_id;
        let posted = scribe.post(id.clone(), &unposted.author, &unposted.text);
        let kept = posted.is_err().then_some(unposted);
        if kept.is_some() != was_kept {
            let saved =
                Ledger::open(&scribe.home).and_then(|it| it.keep_unposted(job, kept.as_ref()));
            match kept.filter(|_| saved.is_err()) {
                Some(kept) => locked(&self.0).insert(id.clone(), kept),
                None => locked(&self.0).remove(id),
            };
        }
        posted
    }
}
