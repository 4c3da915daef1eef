//! Jobs: their queue records, how each ended, and asking a failed one again.
//!
//! An *away* job is one whose agent runs on another host. This host records it too, and closes it
//! when that host reports its end.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use super::alerts::Alert;
use super::columns::Json;
use super::database::Ledger;
use super::hand_offs::{EnteredMessage, Recipient};
use super::notes::DueNote;
use super::outages::Outage;
use super::wakes::Wake;
use crate::Result;
use crate::board::turns::PromptProgress;
use crate::error::Kind;
use crate::protocol::inbox::InboxKind;
use crate::protocol::session::queue::{Job, Record};
use crate::protocol::{
    Channel, ChannelName, FileName, Handle, Message, MessageId, Place, SessionName,
};

/// After this long we stop waiting for another host to report on its job.
const AWAY_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How a job's turn went.
#[derive(Clone, Debug)]
pub struct JobReport {
    pub job: Job,
    pub failure: Option<Kind>,
    /// The notes about the permissions that the agent was denied.
    pub notes: Vec<MessageId>,
    /// The post that is its answer, if the agent made that itself.
    pub own_answer: Option<Place>,
    /// Says which permission request nobody answered in time, if there was one.
    pub expired: Option<String>,
    /// The turn was cancelled for a more urgent message, so its failure needs no alert.
    pub is_superseded: bool,
    /// What the turn means for the task that it was about, if it was about one.
    pub turn: Option<PromptProgress>,
    /// Set if the turn failed in a way that any other turn would too, as at a usage limit.
    pub outage: Option<Outage>,
}

impl JobReport {
    pub fn answered(job: Job) -> Self {
        Self {
            job,
            failure: None,
            notes: Vec::new(),
            own_answer: None,
            expired: None,
            is_superseded: false,
            turn: None,
            outage: None,
        }
    }
}

impl Ledger {
    pub fn save_jobs(&self, session: &SessionName, records: &[&Record]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.transaction(|| {
            for record in records {
                let values = params![session, record.seq, Json(record)];
                self.run("REPLACE INTO jobs VALUES (?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    /// Returns false if there was no such job.
    pub fn remove_job(&self, session: &SessionName, seq: u64) -> Result<bool> {
        let values = params![session, seq];
        // Most records are notices, and looking for one takes no write lock.
        if !self.exists("SELECT 1 FROM jobs WHERE session = ? AND seq = ?", values)? {
            return Ok(false);
        }
        Ok(self.run("DELETE FROM jobs WHERE session = ? AND seq = ?", values)? > 0)
    }

    pub fn stored_jobs(&self) -> Result<Vec<(SessionName, Record)>> {
        let rows = self.rows("SELECT session, record FROM jobs", [])?;
        Ok(rows
            .into_iter()
            .map(|(session, Json(record))| (session, record))
            .collect())
    }

    pub fn has_jobs(&self, session: &SessionName) -> Result<bool> {
        self.exists("SELECT 1 FROM jobs WHERE session = ?", [session])
    }

    pub fn wake_of_job(&self, job: &Job) -> Result<Option<Wake>> {
        let answer = Place::new(&job.conversation.file, &job.answer_id);
        self.answered_by(&job.conversation.channel, &answer)
    }

    /// The jobs of this host that should be in a queue.
    pub fn open_jobs(&self) -> Result<Vec<Wake>> {
        self.wakes_where("state = 'queued' AND is_away = 0 ORDER BY w.id", [])
    }

    /// Records that a job's answer has been posted, and puts a failed job in the inbox. This does
    /// not wait for the [`JobReport`], since a crash may keep that from ever coming.
    pub(super) fn record_answer(&self, job: &Wake, answer: &Message) -> Result<()> {
        // The server posts a note of its own in place of an answer that the agent failed to give.
        let has_failed = answer.author.is_desk();
        let failure = has_failed.then_some(Kind::NoAnswer);
        let sql = "UPDATE wakes SET was_asked = 1, failure = coalesce(failure, ?) WHERE id = ?";
        self.run(sql, params![failure.map(Json), job.id])?;

        // A task whose turn has failed goes on, or to the inbox, by its board's own rules.
        let is_for_task = job.asker.is_board() && job.question.file != FileName::Root;
        if has_failed && !job.has_had_turn && !is_for_task {
            let reason = answer.body.lines().next().unwrap_or_default();
            self.add_job_alert(job, InboxKind::Failure, reason)?;
        }
        Ok(())
    }

    /// Does nothing unless the job is one of this host's.
    fn add_job_alert(&self, job: &Wake, kind: InboxKind, text: &str) -> Result<()> {
        let (Some(session), Some(answer)) = (job.local_session(), &job.answer) else {
            return Ok(());
        };
        let alert = Alert {
            id: answer.clone(),
            kind,
            channel: Some(job.channel.clone()),
            session: Some(session.clone()),
            text: text.into(),
        };
        self.add_alert(&alert, Some(job.id))
    }

    /// Records how a job's turn went, with what follows for its task, for outages and for the
    /// inbox. Call this after the job's answer has been entered.
    pub fn report(&self, report: &JobReport) -> Result<()> {
        let Some(wake) = self.wake_of_job(&report.job)? else {
            return Ok(());
        };
        self.transaction(|| {
            self.record_result(&wake, report)?;
            if let Some(turn) = &report.turn {
                self.end_task_turn(&wake, turn)?;
            }
            if let Some(outage) = &report.outage {
                self.note_outage(outage, Timestamp::now())?;
            }
            self.add_notes_of_job(&wake, &report.notes)?;
            if report.is_superseded {
                self.end_silence(&wake.channel, &wake.member)?;
                self.dismiss(&report.job.answer_id)?;
            }
            if let Some(request) = &report.expired {
                self.add_job_alert(&wake, InboxKind::Expired, request)?;
            }
            Ok(())
        })
    }

    fn record_result(&self, wake: &Wake, report: &JobReport) -> Result<()> {
        let failure = report.failure.map(Json);
        let own_answer = report.own_answer.as_ref().map(Json);
        let sql = "UPDATE wakes SET failure = ?, own_answer = ? WHERE id = ?";
        self.run(sql, params![failure, own_answer, wake.id])?;

        // The agent may have chosen not to reply, or have posted under an id of its own. No post
        // under the job's id then marks the job as asked, so the report must.
        if report.failure.is_none() || report.own_answer.is_some() {
            self.run("UPDATE wakes SET was_asked = 1 WHERE id = ?", [wake.id])?;
            self.end_silence(&wake.channel, &wake.member)?;
        }
        Ok(())
    }

    /// Adds the notes that were posted during a job's turn to the job's round.
    fn add_notes_of_job(&self, wake: &Wake, notes: &[MessageId]) -> Result<()> {
        for id in notes {
            if let Some(cause) = self.cause_of_wake(wake.id)? {
                self.ensure_post(&wake.channel, &Place::new(&wake.question.file, id), cause)?;
            }
        }
        Ok(())
    }

    /// Closes a job that has left its queue. If the agent was never asked because it has left or is
    /// muted, a note tells the channel so. `channel` is `None` if the channel is gone.
    pub fn close(&self, job: &Job, channel: Option<&Channel>) -> Result<()> {
        let Some(wake) = self.wake_of_job(job)?.filter(Wake::is_open) else {
            return Ok(());
        };
        self.transaction(|| {
            self.close_wake(&wake)?;
            if !wake.has_had_turn
                && let Some(channel) = channel
                && let Some(reason) = why_unreachable(channel, &wake.member)
            {
                let text = format!("No answer from @{}: {reason}.", wake.member);
                let note = DueNote::new(&wake.channel, Some(&wake.question), text)?;
                self.add_note_to_round(wake.round, &note)?;
            }
            Ok(())
        })
    }

    /// A job whose agent was never asked closes as a failure.
    fn close_wake(&self, wake: &Wake) -> Result<()> {
        let mut failure = wake.failure;
        if failure.is_none() && !wake.has_had_turn {
            failure = Some(Kind::NoAnswer);
        }
        let sql = "UPDATE wakes SET state = 'closed', was_asked = ?, failure = ? WHERE id = ?";
        self.run(sql, params![wake.has_had_turn, failure.map(Json), wake.id])?;
        Ok(())
    }

    /// Closes a job that another host says it is done with.
    pub fn close_away_job(
        &self,
        channel: &ChannelName,
        question: &MessageId,
        member: &Handle,
        has_had_turn: bool,
    ) -> Result<()> {
        let condition =
            "p.channel = ? AND p.message = ? AND member = ? AND is_away AND state = 'queued'";
        for mut job in self.wakes_where(condition, params![channel, question, member])? {
            job.has_had_turn |= has_had_turn;
            self.close_wake(&job)?;
        }
        Ok(())
    }

    /// Closes the jobs of other hosts that are answered or overdue, or whose member has left.
    pub fn close_finished_away_jobs(
        &self,
        now: Timestamp,
        is_member: impl Fn(&Wake) -> bool,
    ) -> Result<()> {
        for job in self.wakes_where("state = 'queued' AND is_away = 1", [])? {
            let is_overdue = now.duration_since(job.at).unsigned_abs() > AWAY_TIMEOUT;
            if job.has_had_turn || is_overdue || !is_member(&job) {
                self.close_wake(&job)?;
            }
        }
        Ok(())
    }

    /// The jobs in a channel whose failures are in the inbox.
    pub fn failed_jobs(&self, channel: &ChannelName) -> Result<Vec<Wake>> {
        let condition = "w.id IN (SELECT wake FROM alerts WHERE channel = ?) ORDER BY w.id";
        self.wakes_where(condition, [channel])
    }

    /// Asks a failed job again, under a new id for its answer. An agent's retry stays within its
    /// round's limits, and any other renews them. Returns false if the agent cannot be asked.
    pub fn retry(
        &self,
        failed: &Wake,
        channel: &Channel,
        is_by_agent: bool,
        now: Timestamp,
    ) -> Result<bool> {
        let Some(old_answer) = &failed.answer else {
            return Ok(false);
        };
        let member = channel.member(&failed.member);
        let Some(member) = member.filter(|member| member.wakes().is_some()) else {
            return Ok(false);
        };

        self.transaction(|| {
            let Some(post) = self.post_of(&channel.name, &failed.question)? else {
                return Ok(false);
            };
            let Some(mut cause) = self.cause_of_wake(failed.id)? else {
                return Ok(false);
            };
            if !self.mark_retried(failed)? {
                // Another caller has retried it just now.
                return Ok(true);
            }
            self.dismiss(old_answer)?;

            if is_by_agent {
                // The new job takes the failed one's hop, and not the one after it.
                cause.hop = cause.hop.saturating_sub(1);
            } else {
                cause.hop = 0;
                self.renew_allowance(post.round, 0)?;
            }
            let message = EnteredMessage {
                channel,
                post: post.id,
                asker: &failed.asker,
                body: "",
                cause: self.under_current_allowance(cause)?,
                is_opening: false,
                is_limited: true,
                now,
            };
            let wake = self.hand_off(&message, &Recipient::of_job(member)?)?;

            // The server is to queue the new job, unless a limit holds it.
            let sql = "UPDATE wakes SET state = 'released' WHERE id = ? AND state = 'queued'";
            self.run(sql, [wake])?;
            Ok(true)
        })
    }

    /// Returns false if the job is in no state to be retried.
    fn mark_retried(&self, job: &Wake) -> Result<bool> {
        let sql = "UPDATE wakes SET state = 'retried'
                   WHERE id = ? AND state IN ('closed', 'queued', 'dropped')";
        Ok(self.run(sql, [job.id])? > 0)
    }
}

/// Why a member's job has left its queue unasked. With `None`, the operator has dropped the job or
/// deleted its question, which needs no note.
fn why_unreachable(channel: &Channel, member: &Handle) -> Option<&'static str> {
    match channel.member(member) {
        None => Some("it has left the channel"),
        Some(member) if member.muted => Some("it is muted"),
        Some(_) => None,
    }
}
