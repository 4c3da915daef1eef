//! One job: a headless agent is asked a message, and its answer is posted where that was.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::assignment::{self, Assignment};
use super::job_notes::{denial_note, failure_note, permit_note, retry_note, stalled_note};
use super::loans::Loans;
use super::mailbox::{JobReport, Mailbox};
use crate::Result;
use crate::agents::{Host, LateResults};
use crate::engine::Input;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::message::addressees::Addressees;
use crate::ports::Parts;
use crate::protocol::language::Language;
use crate::protocol::queue::{Item, Job, Notice, Outcome};
use crate::protocol::turn::{Decider, Ending, Note, Step, TurnResult};
use crate::protocol::{
    Body, Conversation, Entry, Handle, Member, MessageId, NamedAgent, SessionName, text,
};
use crate::routing::ledger::{Ledger, Place};
use crate::runtime::blocking;
use crate::store::{Attempt, Change, Cursor, Filter, Home, Since, Turns};

#[derive(Clone)]
pub struct Worker {
    pub home: Home,
    pub parts: Parts,
    pub host: Host,
    pub dispatcher: Mailbox,
    pub loans: Loans,
}

/// What is known of a job while its turn runs.
struct JobState {
    named: NamedAgent,
    member: Member,
    question: Entry,
    last_ids: Vec<(Conversation, Option<MessageId>)>,
    denials: Vec<MessageId>,
    tool_calls: u64,
}

/// The tokens that a turn is charged. An agent that counts nothing must not work for free.
fn charge(result: &TurnResult, prompt_bytes: usize, tool_calls: u64) -> u64 {
    let estimate = (prompt_bytes + result.answer.len()) as u64 / 4;
    match result.usage.total_tokens {
        0 => result.usage.context_used.unwrap_or(estimate),
        // Each tool call was followed by a model call, and only the last was counted.
        tokens if result.usage.partial => tokens.saturating_mul(tool_calls + 1),
        tokens => tokens,
    }
}

impl Worker {
    pub async fn run(self, session: SessionName, job: Job) -> Outcome {
        match self.attempt(session, job).await {
            Err(error) if error.kind == Kind::NotFound => Outcome::Obsolete(error.message),
            outcome => outcome.unwrap_or_else(|error| Outcome::Failed(error.one_line())),
        }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        job: &Job,
        work: impl FnOnce(&Self, &Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (worker, job) = (self.clone(), job.clone());
        blocking(move || work(&worker, &job)).await
    }

    /// Posts a note beside the question.
    async fn note(&self, job: &Job, text: String) -> Result<MessageId> {
        let id = ids::message_id()?;
        let own = Some(id.clone());
        let posted =
            self.off_thread(job, move |worker, job| worker.post(job, own, &Handle::desk(), &text));
        self.home.or_report(posted.await);
        Ok(id)
    }

    async fn attempt(&self, session: SessionName, job: Job) -> Result<Outcome> {
        let prepare = move |worker: &Self, job: &Job| {
            let prepared = assignment::prepare(&worker.home, &worker.parts, &session, job)?;
            Ok((prepared, worker.loans.of_job(&worker.home, job)?))
        };
        let (Some(assignment), env) = self.off_thread(&job, prepare).await? else {
            return Ok(Outcome::Obsolete("answered, deleted, or no longer for this agent".into()));
        };
        let Assignment { named, member, question, mut request, shown, last_ids, is_retry } =
            assignment;
        if is_retry {
            self.note(&job, retry_note(&member.handle)).await?;
        }
        request.env = env;
        request.late_results = Some(self.late_results(&job, &named, &member.handle));
        let prompt_bytes = request.prompt.as_ref().map_or(0, String::len);
        let turns = Turns::open(&self.home, &named.agent.id)?;
        let steps = self.host.ask(&named, request)?;
        let mut progress =
            JobState { named, member, question, last_ids, denials: Vec::new(), tool_calls: 0 };
        let (agent, question) = (progress.named.name.to_string(), job.message_id.as_str());
        tracing::info!(
            agent,
            channel = job.conversation.channel.as_str(),
            question,
            "a job has begun"
        );
        let result = self.follow(&job, &turns, steps, &mut progress).await?;
        tracing::info!(agent, question, failure = ?result.ending.error_kind(), "a job has ended");
        if self.host.is_closing() && result.ending != Ending::Answered {
            return Ok(Outcome::Held("the server stopped during the turn".into()));
        }
        self.off_thread(&job, move |worker, job| {
            // The tokens are spent even if the answer cannot be posted.
            let concluded = worker.conclude(job, &progress, &result);
            let (failure, own_answer) = concluded.clone().unwrap_or((Some(Kind::NoAnswer), None));
            let (tokens, notes) =
                (charge(&result, prompt_bytes, progress.tool_calls), progress.denials);
            worker.dispatcher.report(JobReport {
                job: job.clone(),
                failure,
                tokens,
                notes,
                own_answer,
            });
            concluded?;
            worker.home.or_report(turns.end_job(&job.answer_id));
            if result.stop_reason.is_some() || !result.answer.is_empty() {
                let (channel, (from, to)) = (&job.conversation.channel, &shown);
                worker.home.or_report(worker.parts.store.mark_read(
                    channel,
                    &progress.member,
                    from,
                    to,
                ));
            }
            Ok(Outcome::Delivered)
        })
        .await
    }

    /// Follows the turn to its end, and posts a note of whatever the channel should know.
    async fn follow(
        &self,
        job: &Job,
        turns: &Turns,
        mut steps: UnboundedReceiver<Step>,
        JobState { named, member: Member { handle, .. }, denials, tool_calls, .. }: &mut JobState,
    ) -> Result<TurnResult> {
        let mut unsynced = None;
        while let Some(step) = steps.recv().await {
            // Only a tool has side effects, so until then the mark need not outlast a power cut.
            if let Some(mark) =
                unsynced.take_if(|_| matches!(step, Step::ToolStart(_) | Step::Tool(_)))
            {
                tokio::task::spawn_blocking(move || std::fs::File::sync_all(&mark));
            }
            match step {
                Step::Result(result) => return Ok(result),
                Step::Prompt { .. } => {
                    unsynced = self.home.or_report(turns.begin_job(&job.answer_id))
                }
                Step::Tool(_) => *tool_calls += 1,
                Step::Asking(permit) => drop(self.note(job, permit_note(handle, &permit)).await?),
                Step::Permission(decision)
                    if !decision.allowed && decision.by != Decider::Cancellation =>
                {
                    denials.push(self.note(job, denial_note(handle, &decision)).await?);
                }
                Step::Note(Note::Stalled { tool, seconds }) => {
                    self.note(job, stalled_note(handle, named, &tool, seconds)).await?;
                }
                Step::Note(Note::Rerun) => drop(self.note(job, retry_note(handle)).await?),
                Step::Note(note @ Note::Untrusted { first: true, .. }) => {
                    let text = format!("About @{handle}: {}", Language::current().note(&note));
                    self.note(job, text).await?;
                }
                _ => {}
            }
        }
        Ok(Ending::Cancelled.into())
    }

    /// Posts what the agent says later, when a task that it left running ends.
    fn late_results(&self, job: &Job, named: &NamedAgent, handle: &Handle) -> LateResults {
        let channel = job.conversation.channel.clone();
        let (worker, job, name, handle) =
            (self.clone(), job.clone(), named.name.clone(), handle.clone());
        let post = move |result: Option<&TurnResult>| {
            let Some(result) = result else {
                let export = format!("ta agent export {}", text::shell_word(name.as_str()));
                let note = format!(
                    "@human a background task of @{handle} has ended, here or elsewhere. See `{export}`."
                );
                worker.home.or_report(worker.post(&job, None, &Handle::desk(), &note));
                return;
            };
            let posted = match &result.ending {
                Ending::Answered if result.answer.is_empty() => Ok(()),
                Ending::Answered => worker.post(&job, None, &handle, &result.answer),
                _ => {
                    worker.post(&job, None, &Handle::desk(), &failure_note(&handle, &name, result))
                }
            };
            worker.home.or_report(posted);
            // A report under a new id counts towards the budget, and closes no job.
            if let Some(answer_id) = worker.home.or_report(ids::message_id()) {
                let (job, tokens) = (Job { answer_id, ..job.clone() }, charge(result, 0, 0));
                worker.dispatcher.report(JobReport {
                    job,
                    failure: None,
                    tokens,
                    notes: Vec::new(),
                    own_answer: None,
                });
            }
        };
        LateResults { channel, post: Arc::new(post) }
    }

    /// Posts the answer, or a note of why there is none, under the job's id for it. Returns the kind
    /// of failure, and the post that stands for the answer if the agent has made it itself.
    fn conclude(
        &self,
        job: &Job,
        progress: &JobState,
        result: &TurnResult,
    ) -> Result<(Option<Kind>, Option<Place>)> {
        let (id, handle) = (Some(job.answer_id.clone()), &progress.member.handle);
        let failure = result.ending.error_kind().filter(|_| result.ending != Ending::Empty);
        if let Some(own) = self.own_answer(progress, result) {
            self.tell_asker(&progress.question, &own)?;
            return Ok((failure, Some(Place { file: own.conversation.file, id: own.message.id })));
        }
        match &result.ending {
            // The denial has a note of its own, and what the agent made of it is its answer.
            Ending::Answered | Ending::Denied { .. } if !result.answer.is_empty() => {
                self.post(job, id, handle, &result.answer)?;
            }
            _ => self.post(
                job,
                id,
                &Handle::desk(),
                &failure_note(handle, &progress.named.name, result),
            )?,
        }
        Ok((result.ending.error_kind(), None))
    }

    /// What the agent has posted during this turn, if its last words only repeat that or are none.
    fn own_answer(&self, progress: &JobState, result: &TurnResult) -> Option<Entry> {
        if !matches!(result.ending, Ending::Answered | Ending::Empty | Ending::Denied { .. }) {
            return None;
        }
        let has_last_words = !result.ended_in_tool && result.ending != Ending::Empty;
        let mut own = None;
        for (conversation, last) in &progress.last_ids {
            // If the message under a mark has been deleted, the answer is posted in any case.
            let later = Filter { since: last.clone().map(Since::Id), last: None };
            let _ =
                self.parts.store.read(conversation, &later, &mut Cursor::default(), &mut |entry| {
                    let repeats =
                        entry.message.body.split_whitespace().eq(result.answer.split_whitespace());
                    if entry.message.author.is(&progress.member.handle)
                        && (repeats || !has_last_words)
                    {
                        own = Some(entry);
                    }
                    Ok(())
                });
        }
        own
    }

    /// An answer wakes the terminal that asked for it, so a post in its place must too.
    fn tell_asker(&self, question: &Entry, own: &Entry) -> Result<()> {
        let at = &own.conversation;
        let channel = self.parts.store.channel(&at.channel)?;
        let woken = Addressees::new(&self.home, &self.parts, &channel).of(
            &Ledger::default(),
            &at.file,
            &own.message,
        )?;
        let asker =
            channel.members.iter().find(|member| question.message.author.is(&member.handle));
        if let Some(asker) =
            asker.filter(|asker| !woken.contains(asker) && !self.home.is_headless(asker))
            && let Some(session) = asker.wakes()
        {
            let (message_id, author) = (own.message.id.clone(), own.message.author.clone());
            let notice = Notice { conversation: at.clone(), message_id, author, prompt: None };
            self.dispatcher.input(session.clone(), Input::Arrived(vec![Item::Message(notice)]));
        }
        Ok(())
    }

    /// Any text is posted: what cannot stand in a body is attached whole.
    fn post(&self, job: &Job, id: Option<MessageId>, author: &Handle, text: &str) -> Result<()> {
        let (Job { conversation, message_id, .. }, store) = (job, &self.parts.store);
        // The job's channel may be gone, or have been replaced by another of the same name.
        store
            .message(conversation, message_id)?
            .ok_or_else(|| conversation.no_such_message(message_id))?;
        let body = text.parse().or_else(|_| {
            let name = format!("{author}-{}.md", job.answer_id);
            let stored =
                self.parts.files.attach(&conversation.channel, &name, &mut text.as_bytes(), false);
            let link = self.home.or_report(stored).map(|attachment| attachment.link());
            Body::abridge(text, link.as_deref())
        })?;
        store.append(
            conversation,
            &ids::message(id, author, &body)?,
            Attempt::Repeat { after: Some(message_id) },
        )?;
        self.dispatcher.changed(Change::Conversation(conversation.clone()));
        Ok(())
    }
}
