//! Follows a job's turn to its end, and posts a note of whatever the channel should know.

use std::fs::File;

use tokio::sync::mpsc::UnboundedReceiver;

use super::answers::AnswerPoster;
use super::boards::endings;
use super::cancellation::Cancellation;
use super::job_notes::{denial_note, permit_note, retry_note, stalled_note, unanswered_note};
use crate::Result;
use crate::board::turns::PromptProgress;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{
    Decider, Decision, Ending, NO_REPLY, Note, TurnResult, TurnStep,
};
use crate::store::Turns;
use crate::store::ledger::JobReport;

pub struct JobTurn {
    pub poster: AnswerPoster,
    pub turns: Turns,
    pub report: JobReport,
    /// The question is a note of the task board.
    pub is_from_board: bool,
}

/// Makes a turn count as a success that has nothing to post.
fn replace_with_no_reply(result: &mut TurnResult) {
    result.ending = Ending::Answered;
    result.answer = NO_REPLY.into();
}

impl JobTurn {
    pub fn new(poster: AnswerPoster, is_from_board: bool) -> Result<Self> {
        Ok(Self {
            turns: Turns::open(&poster.home, &poster.named.agent.id)?,
            report: JobReport::answered(poster.job.clone()),
            poster,
            is_from_board,
        })
    }

    /// Returns `None` if the job was cancelled while it waited for another turn.
    pub async fn follow(
        &mut self,
        mut steps: UnboundedReceiver<TurnStep>,
        cancellation: &mut Cancellation,
    ) -> Result<Option<TurnResult>> {
        let mut unsynced_mark: Option<File> = None;
        let mut has_begun = false;
        let mut is_stopping = false;
        loop {
            let step = tokio::select! {
                biased;
                step = steps.recv() => step.unwrap_or(TurnStep::Result(Ending::Cancelled.into())),
                () = cancellation.asked(), if !is_stopping => {
                    if !has_begun {
                        return Ok(None);
                    }
                    is_stopping = true;
                    self.request_stop();
                    continue;
                }
            };
            match step {
                TurnStep::Result(result) => return Ok(Some(result)),
                TurnStep::Prompt { .. } => {
                    has_begun = true;
                    // If the server dies during the turn, this mark tells the next try that it is a
                    // retry.
                    let mark = self.turns.begin_job(&self.poster.job.answer_id);
                    unsynced_mark = self.poster.home.or_report(mark);
                }
                // Only a tool has side effects, so until then the mark need not outlast a power cut.
                TurnStep::ToolStart(_) | TurnStep::Tool(_) => {
                    if let Some(mark) = unsynced_mark.take() {
                        tokio::task::spawn_blocking(move || mark.sync_all());
                    }
                }
                TurnStep::Asking(permit) => {
                    let text = permit_note(&self.poster.member.handle, &permit);
                    self.poster.post_note(text).await?;
                }
                TurnStep::Permission(decision) => self.on_decision(&decision).await?,
                TurnStep::Note(note) => self.on_note(&note).await?,
                _ => {}
            }
        }
    }

    fn request_stop(&self) {
        self.poster.home.or_report(self.turns.request_stop());
    }

    async fn on_decision(&mut self, decision: &Decision) -> Result<()> {
        if decision.allowed || decision.by == Decider::Cancellation {
            return Ok(());
        }
        let handle = &self.poster.member.handle;
        let has_expired = decision.by == Decider::Expiry;
        if has_expired && self.is_from_board {
            // The task's own note tells of it, and another request would wait as long in vain.
            let text = unanswered_note(handle, &self.poster.named, decision);
            let text = self.poster.mask_secrets(&text);
            self.report
                .turn
                .get_or_insert(PromptProgress::Unanswered(text));
            self.request_stop();
            return Ok(());
        }

        let text = denial_note(handle, decision);
        if has_expired {
            let request = self.poster.mask_secrets(&text);
            self.report.expired.get_or_insert(request);
        }
        let note_id = self.poster.post_note(text).await?;
        self.report.notes.push(note_id);
        Ok(())
    }

    async fn on_note(&self, note: &Note) -> Result<()> {
        let handle = &self.poster.member.handle;
        let text = match note {
            Note::Stalled { tool, seconds } => {
                stalled_note(handle, &self.poster.named, tool, *seconds)
            }
            Note::Rerun => retry_note(handle),
            Note::Untrusted { first: true, .. } => {
                format!("About @{handle}: {}", Language::current().note(note))
            }
            _ => return Ok(()),
        };
        self.poster.post_note(text).await?;
        Ok(())
    }

    /// If the job is for a task, records in the report what the turn's end means for that task.
    pub fn judge_task(&mut self, result: &mut TurnResult, cancellation: &Cancellation) {
        if !self.is_from_board {
            return;
        }
        // An unanswered request has ended the turn, and the task's own note says so.
        if self.report.turn.is_some() {
            replace_with_no_reply(result);
            return;
        }
        // A turn that ends with a task's tool call has said all that it had to.
        if result.ending == Ending::Empty {
            replace_with_no_reply(result);
        }
        result.answer = self.poster.mask_secrets(&result.answer);
        let was_interrupted = cancellation.reason().is_some();
        let (progress, outage) = endings::of_turn(&self.poster.named, result, was_interrupted);
        self.report.turn = Some(progress);
        self.report.outage = outage;
    }
}
