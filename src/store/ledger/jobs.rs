//! Jobs: their queue records, how each ended, and asking a failed one again.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use super::Outage;
use super::alerts::Alert;
use super::columns::Json;
use super::database::Ledger;
use super::enter::{EnteredMessage, Recipient};
use super::notes::DueNote;
use super::wakes::Wake;
use crate::Result;
use crate::board::turns::PromptProgress;
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::FileName;
use crate::protocol::inbox::InboxKind;
use crate::protocol::session::queue::{Job, Record};
use crate::protocol::{Channel, ChannelName, Handle, Message, MessageId, Place, SessionName};

/// After this long we stop waiting for another host to report on its job.
const AWAY_PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// How a job's turn went.
#[derive(Clone, Debug)]
pub struct JobReport {
    pub job: Job,
    pub failure: Option<Kind>,
    /// The notes that tell of permissions which the agent was denied.
    pub notes: Vec<MessageId>,
    /// The post that is its answer, if the agent made that itself.
    pub own_answer: Option<Place>,
    /// Says which permission request nobody answered in time, if there was one.
    pub expired: Option<String>,
    /// The turn was cancelled for a more urgent message, so its failure is no news.
    pub is_superseded: bool,
    /// What the turn means for the task that it was about, if it was about one.
    pub turn: Option<PromptProgress>,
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
        let save = |record: &&Record| {
            let values = params![session, record.seq, Json(record)];
            self.run("REPLACE INTO jobs VALUES (?, ?, ?)", values)
                .map(drop)
        };
        self.transaction(|| records.iter().try_for_each(save))
    }

    /// Returns false if there was no such job.
    pub fn remove_job(&self, session: &SessionName, seq: u64) -> Result<bool> {
        let values = params![session, seq];
        // Most records are notices, and looking for one takes no write lock.
        Ok(
            self.exists("SELECT 1 FROM jobs WHERE session = ? AND seq = ?", values)?
                && self.run("DELETE FROM jobs WHERE session = ? AND seq = ?", values)? > 0,
        )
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
        self.answered_by(
            &job.conversation.channel,
            &Place::new(&job.conversation.file, &job.answer_id),
        )
    }

    /// Notes that a job's answer has been posted. A crash may keep its report from ever coming.
    pub(super) fn hear_answer(&self, job: &Wake, answer: &Message) -> Result<()> {
        let has_failed = answer.author.is_desk();
        let sql = "UPDATE wakes SET was_asked = 1, failure = coalesce(failure, ?) WHERE id = ?";
        self.run(
            sql,
            params![has_failed.then_some(Json(Kind::NoAnswer)), job.id],
        )?;
        // A task whose turn has failed goes on, or to the inbox, by its board's own rules.
        let is_for_task = job.asker.is_board() && job.question.file != FileName::Root;
        if has_failed && !job.was_asked && !is_for_task {
            let why = answer.body.lines().next().unwrap_or_default();
            self.alert_of(job, InboxKind::Failure, why)?;
        }
        Ok(())
    }

    fn alert_of(&self, job: &Wake, kind: InboxKind, text: &str) -> Result<()> {
        let (Some((session, _)), Some(id)) = (job.item(), job.answer.clone()) else {
            return Ok(());
        };
        let channel = Some(job.channel.clone());
        self.add_alert(
            &Alert {
                id,
                kind,
                channel,
                session: Some(session),
                text: text.into(),
            },
            Some(job.id),
        )
    }

    /// Call this after the job's answer has been entered.
    pub fn report(&self, report: &JobReport) -> Result<()> {
        let JobReport {
            job,
            failure,
            notes,
            own_answer,
            expired,
            is_superseded,
            turn,
            outage,
        } = report;
        let Some(wake) = self.wake_of_job(job)? else {
            return Ok(());
        };
        self.transaction(|| {
            let sql = "UPDATE wakes SET failure = ?, own_answer = ? WHERE id = ?";
            self.run(
                sql,
                params![failure.map(Json), own_answer.as_ref().map(Json), wake.id],
            )?;
            if failure.is_none() || own_answer.is_some() {
                self.run("UPDATE wakes SET was_asked = 1 WHERE id = ?", [wake.id])?;
                self.end_silence(&wake.channel, &wake.member)?;
            }
            turn.iter()
                .try_for_each(|turn| self.end_task_turn(&wake, turn))?;
            outage
                .iter()
                .try_for_each(|outage| self.note_outage(outage, Timestamp::now()))?;
            for id in notes {
                let place = Place::new(&wake.question.file, id);
                if let (false, Some(cause)) = (
                    self.has_post(&wake.channel, &place)?,
                    self.cause_of_wake(wake.id)?,
                ) {
                    self.add_post(&wake.channel, &place, cause)?;
                }
            }
            if *is_superseded {
                self.end_silence(&wake.channel, &wake.member)?;
                self.dismiss(&job.answer_id)?;
            }
            expired
                .iter()
                .try_for_each(|what| self.alert_of(&wake, InboxKind::Expired, what))
        })
    }

    /// Closes a job that has left its queue. `channel` is `None` if that is gone.
    pub fn close(&self, job: &Job, channel: Option<&Channel>) -> Result<()> {
        let Some(wake) = self.wake_of_job(job)?.filter(Wake::is_open) else {
            return Ok(());
        };
        self.transaction(|| {
            self.end(&wake, false)?;
            let why = match channel.map(|channel| channel.member(&wake.member)) {
                _ if wake.was_asked => return Ok(()),
                Some(None) => "it has left the channel",
                Some(Some(member)) if member.muted => "it is muted",
                // The operator dropped the job, or deleted its question.
                _ => return Ok(()),
            };
            let text = format!("No answer from @{}: {why}.", wake.member);
            let note = DueNote::new(&wake.channel, Some(&wake.question), text)?;
            self.add_note_in(wake.round, &note).map(drop)
        })
    }

    fn end(&self, wake: &Wake, was_asked: bool) -> Result<()> {
        let was_asked = was_asked || wake.was_asked;
        let failure = wake.failure.or((!was_asked).then_some(Kind::NoAnswer));
        let sql = "UPDATE wakes SET state = 'closed', was_asked = ?, failure = ? WHERE id = ?";
        self.run(sql, params![was_asked, failure.map(Json), wake.id])
            .map(drop)
    }

    /// The jobs of this host that should be in a queue.
    pub fn open_jobs(&self) -> Result<Vec<Wake>> {
        self.wakes_where("state = 'queued' AND is_away = 0 ORDER BY w.id", [])
    }

    /// Another host says that it is done with a job.
    pub fn end_away(
        &self,
        channel: &ChannelName,
        question: &MessageId,
        member: &Handle,
        was_asked: bool,
    ) -> Result<()> {
        let condition =
            "p.channel = ? AND p.message = ? AND member = ? AND is_away AND state = 'queued'";
        let jobs = self.wakes_where(condition, params![channel, question, member])?;
        jobs.iter().try_for_each(|job| self.end(job, was_asked))
    }

    /// Closes other hosts' jobs that are answered, overdue, or for a member that `is_member` denies.
    pub fn settle_away(&self, now: Timestamp, is_member: impl Fn(&Wake) -> bool) -> Result<()> {
        for job in self.wakes_where("state = 'queued' AND is_away = 1", [])? {
            let is_overdue = now.duration_since(job.at).unsigned_abs() > AWAY_PATIENCE;
            if job.was_asked || is_overdue || !is_member(&job) {
                self.end(&job, false)?;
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
        let member = channel
            .member(&failed.member)
            .filter(|member| member.wakes().is_some());
        let (Some(member), Some(old_answer)) = (member, &failed.answer) else {
            return Ok(false);
        };
        self.transaction(|| {
            let sql = "UPDATE wakes SET state = 'retried' WHERE id = ? AND state IN ('closed', 'queued', 'dropped')";
            let found = (self.post_of(&channel.name, &failed.question)?, self.cause_of_wake(failed.id)?);
            let (Some((post, round)), Some(mut cause)) = found else { return Ok(false) };
            // Another caller may have retried it just now.
            if self.run(sql, [failed.id])? == 0 {
                return Ok(true);
            }
            self.dismiss(old_answer)?;
            cause.hop = if is_by_agent { cause.hop.saturating_sub(1) } else { 0 };
            if !is_by_agent {
                self.renew(round, 0)?;
            }
            let cause = self.under_present_allowance(cause)?;
            let asker = &failed.asker;
            let origin = EnteredMessage { channel, post, asker, body: "", cause, is_opening: false, is_limited: true, now };
            let recipient = Recipient { member, answer: Some(ids::message_id()?), held_by: None };
            let wake = self.hand_off(&origin, &recipient)?;
            let sql = "UPDATE wakes SET state = 'released' WHERE id = ? AND state = 'queued'";
            self.run(sql, [wake]).map(|_| true)
        })
    }
}
