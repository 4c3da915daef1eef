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

/// An answer is kept in the ledger. If that fails too, as on a full disk, it is kept in memory.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<HashMap<MessageId, Unposted>>>);

impl Outbox {
    /// The answer that has been kept for a job, if one has.
    pub fn answer_of(&self, ledger: &Ledger, job: &Job) -> Result<Option<Unposted>> {
        if let Some(answer) = locked(&self.0).get(&job.answer_id) {
            return Ok(Some(answer.clone()));
        }
        ledger.unposted(job)
    }

    /// Posts a new answer. If that fails, the answer is kept for the job's next try.
    pub fn post_or_keep(&self, poster: &AnswerPoster, answer: Unposted) -> Result<()> {
        let posted = post(poster, &answer);
        if posted.is_err() && save(poster, Some(&answer)).is_err() {
            locked(&self.0).insert(poster.job.answer_id.clone(), answer);
        }
        posted
    }

    /// Posts an answer that was kept, and then forgets it.
    pub fn post_kept(&self, poster: &AnswerPoster, answer: &Unposted) -> Result<()> {
        post(poster, answer)?;
        let _ = save(poster, None);
        locked(&self.0).remove(&poster.job.answer_id);
        Ok(())
    }
}

fn post(poster: &AnswerPoster, answer: &Unposted) -> Result<()> {
    poster.post(poster.job.answer_id.clone(), &answer.author, &answer.text)
}

fn save(poster: &AnswerPoster, answer: Option<&Unposted>) -> Result<()> {
    Ledger::open(&poster.home)?.keep_unposted(&poster.job, answer)
}
