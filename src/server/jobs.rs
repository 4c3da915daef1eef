//! One job: a headless agent is asked a message, and its turn is followed to its end.

use tokio::sync::mpsc::UnboundedReceiver;

use super::answers::AnswerPoster;
use super::assignment::{self, Assignment};
use super::boards::endings;
use super::cancellation::{Cancel, Cancellation};
use super::forwarded_envs::ForwardedEnvs;
use super::job_notes::{denial_note, permit_note, retry_note, stalled_note, unanswered_note};
use super::mailbox::Mailbox;
use super::outbox::Outbox;
use super::pending_sends::PendingSends;
use crate::Result;
use crate::agents::{AgentHost, Hosting};
use crate::board::scheduler::PromptProgress;
use crate::error::Kind;
use crate::fs::ids;
use crate::ports::Parts;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::agent::turn::{Decider, Ending, Note, TurnResult, TurnStep};
use crate::protocol::session::queue::{Job, Outcome};
use crate::protocol::{Handle, MessageId, SessionName};
use crate::runtime::blocking;
use crate::sandbox::Secrets;
use crate::store::ledger::JobReport;
use crate::store::{Activity, Home, Ledger, Turns};

#[derive(Clone)]
pub struct Worker {
    pub home: Home,
    pub parts: Parts,
    pub host: AgentHost,
    pub dispatcher: Mailbox,
    pub loans: ForwardedEnvs,
    pub wakings: PendingSends,
    pub outbox: Outbox,
}

/// Posts a note beside the question.
async fn note(scribe: &AnswerPoster, text: String) -> Result<MessageId> {
    let id = ids::message_id()?;
    let poster = scribe.clone();
    let own = id.clone();
    scribe
        .home
        .or_report(blocking(move || poster.post(own, &Handle::desk(), &text)).await);
    Ok(id)
}

impl Worker {
    pub fn new(home: Home, parts: Parts, dispatcher: Mailbox) -> Self {
        Self {
            host: AgentHost::new(home.clone(), Hosting::Server),
            home,
            parts,
            dispatcher,
            loans: ForwardedEnvs::default(),
            wakings: PendingSends::default(),
            outbox: Outbox::default(),
        }
    }

    pub async fn run(
        self,
        session: SessionName,
        job: Job,
        is_urgent: bool,
        cancellation: Cancellation,
    ) -> Outcome {
        match self
            .clone()
            .attempt(session.clone(), job.clone(), is_urgent, cancellation)
            .await
        {
            Err(error) if error.kind == Kind::NotFound => {
                let parked = blocking(move || self.park_if_away(&session, &job)).await;
                parked.map_or_else(
                    |it| Outcome::Failed(it.one_line()),
                    |()| Outcome::Obsolete(error.message),
                )
            }
            outcome => outcome.unwrap_or_else(|error| Outcome::Failed(error.one_line())),
        }
    }

    /// A missing question that desk has not deleted may come back, and is then taken up again.
    fn park_if_away(
        &self,
        session: &SessionName,
        job @ Job {
            conversation,
            message_id,
            ..
        }: &Job,
    ) -> Result<()> {
        let ledger = Ledger::open(&self.home)?;
        if self.parts.store.was_deleted(conversation, message_id) {
            ledger.keep_unposted(job, None)
        } else {
            ledger.park(session, conversation, message_id)
        }
    }

    async fn attempt(
        self,
        session: SessionName,
        job: Job,
        is_urgent: bool,
        mut cancellation: Cancellation,
    ) -> Result<Outcome> {
        let worker = self.clone();
        let own_job = job.clone();
        let prepare = move || {
            let ledger = Ledger::open(&worker.home)?;
            worker
                .parts
                .store
                .require_rules(&own_job.conversation.channel)?;
            let prepared =
                assignment::prepare(&worker.home, &worker.parts, &ledger, &session, &own_job)?;
            Ok((
                prepared,
                worker.loans.of_job(&ledger, &own_job)?,
                worker.outbox.of(&ledger, &own_job)?,
            ))
        };
        let (Some(assignment), env, kept) = blocking(prepare).await? else {
            return Ok(Outcome::Obsolete(
                "answered, deleted, or no longer for this agent".into(),
            ));
        };
        let Assignment {
            named,
            member,
            question,
            mut request,
            shown,
            last_ids,
            is_retry,
            is_from_board,
        } = assignment;
        let Self {
            home,
            parts,
            dispatcher,
            host,
            wakings,
            outbox,
            ..
        } = self;
        let scribe = AnswerPoster {
            home,
            parts,
            dispatcher,
            job: job.clone(),
            named,
            member,
            question,
            last_ids,
        };
        if let Some(kept) = kept {
            let report = JobReport {
                failure: kept.failure,
                ..JobReport::answered(job)
            };
            return blocking(move || {
                outbox.post(&scribe, kept, true)?;
                scribe.dispatcher.report(report);
                Turns::open(&scribe.home, &scribe.named.agent.id)?
                    .end_job(&scribe.job.answer_id)?;
                Ok(Outcome::Delivered)
            })
            .await;
        }
        let AnswerPoster {
            home,
            named,
            member,
            ..
        } = &scribe;
        let not_begun = || {
            Ok(Outcome::Busy(
                "it was interrupted before this job began".into(),
            ))
        };
        if cancellation.reason().is_some() {
            return not_begun();
        } else if is_retry {
            note(&scribe, retry_note(&member.handle)).await?;
        }
        request.env = env;
        request.late_results = Some(scribe.late_results());
        let turns = Turns::open(home, &named.agent.id)?;
        // Someone may be asking the agent directly.
        if is_urgent && turns.activity()? != Activity::Idle {
            turns.request_stop()?;
        }
        wakings.add(
            &named.name,
            vec![(job.conversation.clone(), job.message_id.clone())],
        );
        let steps = host.ask(named, request)?;
        let agent = named.name.to_string();
        let question = job.message_id.to_string();
        tracing::info!(
            agent,
            channel = job.conversation.channel.as_str(),
            question,
            "a job has begun"
        );
        let mut report = JobReport::answered(job);
        let Some(mut result) = follow(
            &scribe,
            &turns,
            steps,
            &mut cancellation,
            &mut report,
            is_from_board,
        )
        .await?
        else {
            return not_begun();
        };
        tracing::info!(agent, question, failure = ?result.ending.error_kind(), "a job has ended");
        if host.is_closing() && result.ending != Ending::Answered {
            return Ok(Outcome::Held("the server stopped during the turn".into()));
        }
        if report.turn.is_some() {
            result.ending = Ending::Answered;
            result.answer = NO_REPLY.into();
        } else if is_from_board {
            // A turn that ends with a task's tool call has said all that it had to.
            if result.ending == Ending::Empty {
                (result.ending, result.answer) = (Ending::Answered, NO_REPLY.into());
            }
            result.answer =
                Secrets::of_channel(home, &report.job.conversation.channel).mask(&result.answer);
            let (turn, outage) = endings::of(named, &result, cancellation.reason().is_some());
            (report.turn, report.outage) = (Some(turn), outage);
        }
        // Work for another channel is still wanted, so its failure goes to the inbox.
        let superseded = Cancel::Superseded(report.job.conversation.channel.clone());
        report.is_superseded =
            cancellation.reason() == Some(superseded) && result.ending == Ending::Cancelled;
        blocking(move || {
            let AnswerPoster {
                home,
                parts,
                job,
                member,
                dispatcher,
                ..
            } = &scribe;
            match scribe.conclude(&result, &mut report)? {
                Some(unposted) => outbox.post(&scribe, unposted, false)?,
                // No post under the job's id shows that it is done, should the server be killed now.
                None => drop(home.or_report(Ledger::open(home).and_then(|it| it.report(&report)))),
            }
            if is_from_board && result.ending == Ending::Answered {
                home.or_report(
                    Ledger::open(home).and_then(|it| it.end_outage(&scribe.named.clone().into())),
                );
            }
            dispatcher.report(report);
            home.or_report(turns.end_job(&job.answer_id));
            if result.stop_reason.is_some() || !result.answer.is_empty() {
                let (from, to) = &shown;
                home.or_report(
                    parts
                        .store
                        .mark_read(&job.conversation.channel, member, from, to),
                );
            }
            Ok(Outcome::Delivered)
        })
        .await
    }
}

/// Follows the turn to its end, and posts a note of whatever the channel should know. Returns `None`
/// if it was cancelled while it waited for another turn.
async fn follow(
    scribe: &AnswerPoster,
    turns: &Turns,
    mut steps: UnboundedReceiver<TurnStep>,
    cancellation: &mut Cancellation,
    report: &mut JobReport,
    is_from_board: bool,
) -> Result<Option<TurnResult>> {
    let AnswerPoster {
        home,
        job,
        named,
        member,
        ..
    } = scribe;
    let handle = &member.handle;
    let mut unsynced = None;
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
                home.or_report(turns.request_stop());
                continue;
            }
        };
        // Only a tool has side effects, so until then the mark need not outlast a power cut.
        if let Some(mark) =
            unsynced.take_if(|_| matches!(step, TurnStep::ToolStart(_) | TurnStep::Tool(_)))
        {
            tokio::task::spawn_blocking(move || std::fs::File::sync_all(&mark));
        }
        match step {
            TurnStep::Result(result) => return Ok(Some(result)),
            TurnStep::Prompt { .. } => {
                has_begun = true;
                unsynced = home.or_report(turns.begin_job(&job.answer_id));
            }
            TurnStep::Asking(permit) => drop(note(scribe, permit_note(handle, &permit)).await?),
            TurnStep::Permission(decision)
                if !decision.allowed && decision.by != Decider::Cancellation =>
            {
                // The task's own note tells of it, and another request would wait as long in vain.
                if decision.by == Decider::Expiry && is_from_board {
                    let text = unanswered_note(handle, named, &decision);
                    let text = Secrets::of_channel(home, &job.conversation.channel).mask(&text);
                    report.turn.get_or_insert(PromptProgress::Unanswered(text));
                    home.or_report(turns.request_stop());
                    continue;
                }
                let text = denial_note(handle, &decision);
                if decision.by == Decider::Expiry {
                    report.expired.get_or_insert(text.clone());
                }
                report.notes.push(note(scribe, text).await?);
            }
            TurnStep::Note(Note::Stalled { tool, seconds }) => {
                note(scribe, stalled_note(handle, named, &tool, seconds)).await?;
            }
            TurnStep::Note(Note::Rerun) => drop(note(scribe, retry_note(handle)).await?),
            TurnStep::Note(untrusted @ Note::Untrusted { first: true, .. }) => {
                note(
                    scribe,
                    format!("About @{handle}: {}", Language::current().note(&untrusted)),
                )
                .await?;
            }
            _ => {}
        }
    }
}
