//! Runs one job: a headless agent is asked a message, and its answer is posted.

use super::answers::AnswerPoster;
use super::assignment::{self, Assignment};
use super::cancellation::{Cancel, Cancellation};
use super::forwarded_envs::ForwardedEnvs;
use super::job_notes::retry_note;
use super::job_turn::JobTurn;
use super::mailbox::Mailbox;
use super::outbox::Outbox;
use super::pending_sends::PendingSends;
use crate::Result;
use crate::agents::{AgentHost, Hosting, TurnRequest};
use crate::error::Kind;
use crate::ports::Parts;
use crate::protocol::SessionName;
use crate::protocol::agent::turn::{Ending, TurnResult};
use crate::protocol::session::queue::{Job, Outcome};
use crate::runtime::blocking;
use crate::store::ledger::{JobReport, Unposted};
use crate::store::{Activity, Cursor, Home, Ledger, Turns};

/// What every send needs. Each send gets a clone.
#[derive(Clone)]
pub struct Worker {
    pub home: Home,
    pub parts: Parts,
    pub host: AgentHost,
    pub dispatcher: Mailbox,
    pub forwarded_envs: ForwardedEnvs,
    pub pending_sends: PendingSends,
    pub outbox: Outbox,
}

struct PreparedJob {
    assignment: Assignment,
    /// The answer of an earlier try, which could not be posted then.
    unposted: Option<Unposted>,
}

fn interrupted_before_start() -> Outcome {
    Outcome::Busy("it was interrupted before this job began".into())
}

impl Worker {
    pub fn new(home: Home, parts: Parts, dispatcher: Mailbox) -> Self {
        Self {
            host: AgentHost::new(home.clone(), Hosting::Server),
            home,
            parts,
            dispatcher,
            forwarded_envs: ForwardedEnvs::default(),
            pending_sends: PendingSends::default(),
            outbox: Outbox::default(),
        }
    }

    /// Runs a job, and returns the outcome for its queue. A job whose question is missing leaves
    /// the queue, and is parked unless the question was deleted.
    pub async fn run(
        self,
        session: SessionName,
        job: Job,
        is_urgent: bool,
        cancellation: Cancellation,
    ) -> Outcome {
        let attempt = self
            .clone()
            .attempt(session.clone(), job.clone(), is_urgent, cancellation);
        match attempt.await {
            Ok(outcome) => outcome,
            Err(missing) if missing.kind == Kind::NotFound => {
                match blocking(move || self.park_unless_deleted(&session, &job)).await {
                    Ok(()) => Outcome::Obsolete(missing.message),
                    Err(error) => Outcome::Failed(error.one_line()),
                }
            }
            Err(error) => Outcome::Failed(error.one_line()),
        }
    }

    /// A missing question that desk has not deleted may come back, and is then taken up again.
    fn park_unless_deleted(&self, session: &SessionName, job: &Job) -> Result<()> {
        let ledger = Ledger::open(&self.home)?;
        if self
            .parts
            .store
            .was_deleted(&job.conversation, &job.message_id)
        {
            ledger.keep_unposted(job, None)
        } else {
            ledger.park(session, &job.conversation, &job.message_id)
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
        let prepared = blocking(move || worker.prepare(&session, &own_job)).await?;
        let Some(PreparedJob {
            assignment,
            unposted,
        }) = prepared
        else {
            let why = "answered, deleted, or no longer for this agent";
            return Ok(Outcome::Obsolete(why.into()));
        };
        let poster = AnswerPoster {
            home: self.home.clone(),
            parts: self.parts.clone(),
            dispatcher: self.dispatcher.clone(),
            job,
            named: assignment.named,
            member: assignment.member,
            question: assignment.question,
            last_ids: assignment.last_ids,
        };
        if let Some(unposted) = unposted {
            return blocking(move || self.post_earlier_answer(&poster, &unposted)).await;
        }
        if cancellation.reason().is_some() {
            return Ok(interrupted_before_start());
        }
        if assignment.is_retry {
            poster.post_note(retry_note(&poster.member.handle)).await?;
        }

        let mut turn = JobTurn::new(poster, assignment.is_from_board)?;
        // The agent may be in a turn that someone has started directly, with `ta`. The dispatcher
        // cannot cancel that turn, so an urgent job stops it here.
        if is_urgent && turn.turns.activity()? != Activity::Idle {
            turn.turns.request_stop()?;
        }
        let Some(mut result) = self
            .ask(&mut turn, assignment.request, &mut cancellation)
            .await?
        else {
            return Ok(interrupted_before_start());
        };
        if self.host.is_closing() && result.ending != Ending::Answered {
            return Ok(Outcome::Held("the server stopped during the turn".into()));
        }

        turn.judge_task(&mut result, &cancellation);
        // An urgent message in the same channel replaces this job, so the cancellation needs no
        // alert. One from another channel does not, and the job then goes to the inbox as failed.
        let superseded = Cancel::Superseded(turn.poster.job.conversation.channel.clone());
        turn.report.is_superseded =
            cancellation.reason() == Some(superseded) && result.ending == Ending::Cancelled;
        blocking(move || self.finish(turn, &result, &assignment.shown)).await
    }

    /// `None` if there is nothing left to do.
    fn prepare(&self, session: &SessionName, job: &Job) -> Result<Option<PreparedJob>> {
        let ledger = Ledger::open(&self.home)?;
        self.parts
            .store
            .require_valid_rules(&job.conversation.channel)?;
        let Some(mut assignment) =
            assignment::prepare(&self.home, &self.parts, &ledger, session, job)?
        else {
            return Ok(None);
        };
        assignment.request.env = self.forwarded_envs.of_job(&ledger, job)?;
        let unposted = self.outbox.answer_of(&ledger, job)?;
        Ok(Some(PreparedJob {
            assignment,
            unposted,
        }))
    }

    fn post_earlier_answer(&self, poster: &AnswerPoster, unposted: &Unposted) -> Result<Outcome> {
        self.outbox.post_kept(poster, unposted)?;
        self.dispatcher.report(JobReport {
            failure: unposted.failure,
            ..JobReport::answered(poster.job.clone())
        });
        Turns::open(&self.home, &poster.named.agent.id)?.end_job(&poster.job.answer_id)?;
        Ok(Outcome::Delivered)
    }

    /// Runs the agent's turn. Returns `None` if it was cancelled while it waited for another turn.
    async fn ask(
        &self,
        turn: &mut JobTurn,
        mut request: TurnRequest,
        cancellation: &mut Cancellation,
    ) -> Result<Option<TurnResult>> {
        let AnswerPoster { job, named, .. } = &turn.poster;
        request.late_results = Some(turn.poster.late_results());
        self.pending_sends.add(
            &named.name,
            vec![(job.conversation.clone(), job.message_id.clone())],
        );
        let steps = self.host.ask(named, request)?;

        let agent = named.name.to_string();
        let channel = job.conversation.channel.as_str();
        let question = job.message_id.to_string();
        tracing::info!(agent, channel, question, "a job has begun");
        let result = turn.follow(steps, cancellation).await?;
        if let Some(result) = &result {
            tracing::info!(agent, question, failure = ?result.ending.error_kind(), "a job has ended");
        }
        Ok(result)
    }

    /// Posts the answer, reports the job, and marks what the prompt showed as read.
    fn finish(
        &self,
        turn: JobTurn,
        result: &TurnResult,
        shown: &(Cursor, Cursor),
    ) -> Result<Outcome> {
        let home = &self.home;
        let poster = &turn.poster;
        let mut report = turn.report;
        if let Some(answer) = poster.conclude(result, &mut report)? {
            self.outbox.post_or_keep(poster, answer)?;
        } else {
            // Nothing is posted under the job's id, so only the report shows that the job is done.
            // It is written at once, in case the server is killed before the dispatcher records it.
            home.or_report(Ledger::open(home).and_then(|ledger| ledger.report(&report)));
        }
        // An answer shows that the agent and its provider work again.
        if turn.is_from_board && result.ending == Ending::Answered {
            let session = poster.named.clone().into();
            home.or_report(Ledger::open(home).and_then(|ledger| ledger.end_outage(&session)));
        }
        self.dispatcher.report(report);
        home.or_report(turn.turns.end_job(&poster.job.answer_id));

        let has_read_prompt = result.stop_reason.is_some() || !result.answer.is_empty();
        if has_read_prompt {
            let channel = &poster.job.conversation.channel;
            let (from, to) = shown;
            home.or_report(
                self.parts
                    .store
                    .mark_read(channel, &poster.member, from, to),
            );
        }
        Ok(Outcome::Delivered)
    }
}
