//! The wake-ups that task boards make, how they have ended, and what they have cost.
//!
//! A *task turn* is the time from when a session is handed a task's prompt until it is handed any
//! other prompt. What the session spends in that time is the task's cost.

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::causes::HandedMessages;
use super::columns::{Json, Micros};
use super::database::Ledger;
use super::hand_offs::{EnteredMessage, Recipient};
use super::requests::RequestStanding;
use super::spending::{AFTER_SUMS, SUMS, read_sums};
use super::wakes::{Wake, WakeState};
use crate::Result;
use crate::board::turns::PromptProgress;
use crate::protocol::agent::spending::Spent;
use crate::protocol::session::queue::Item;
use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{Author, Channel, ChannelName, Handle, Member, Place, SessionName};

/// A note of a board, which is to wake a member.
pub struct TaskWake<'a> {
    pub channel: &'a Channel,
    pub member: &'a Member,
    pub note: Place,
    pub is_headless: bool,
    /// The task that its turn is spent on, if it is about one.
    pub task: Option<(TaskId, Duty)>,
    pub request: RequestStanding,
}

struct TaskSpendingRow {
    channel: ChannelName,
    task: TaskId,
    spent: Spent,
}

impl TryFrom<&Row<'_>> for TaskSpendingRow {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            channel: row.get(AFTER_SUMS)?,
            task: row.get(AFTER_SUMS + 1)?,
            spent: read_sums(row)?,
        })
    }
}

impl Ledger {
    /// Records a wake-up as released, so that the server queues it, unless its request is held. Each
    /// of the board's notes opens a round of its own, so no relay limit counts a task.
    pub fn add_task_wake(&self, wake: &TaskWake<'_>, now: Timestamp) -> Result<()> {
        let TaskWake {
            channel, member, ..
        } = *wake;
        self.transaction(|| {
            let (mut cause, held_by) = self.count_turn(channel, member, wake.request)?;
            let post = self.ensure_post(&channel.name, &wake.note, cause)?;
            // A note that has woken another member has its round already.
            cause.round = post.round;

            let message = EnteredMessage {
                channel,
                post: post.id,
                asker: &Author::board(),
                body: "",
                cause,
                is_opening: true,
                is_limited: false,
                now,
            };
            let mut recipient = if wake.is_headless {
                Recipient::of_job(member)?
            } else {
                Recipient::of_notice(member)
            };
            recipient.held_by = held_by;
            let id = self.hand_off(&message, &recipient)?;
            let state = match held_by {
                Some(_) => WakeState::Held,
                None => WakeState::Released,
            };
            // The board watches its own turns, so no supervisor is told of a silence.
            let sql = "UPDATE wakes SET state = ?, is_watched = 0 WHERE id = ?";
            self.run(sql, params![Json(state), id])?;

            if let Some((task, duty)) = &wake.task {
                let sql = "INSERT INTO task_turns (wake, channel, task, duty, session)
                           VALUES (?, ?, ?, ?, ?)";
                let values = params![id, channel.name, task, Json(duty), member.session];
                self.run(sql, values)?;
            }
            Ok(())
        })
    }

    /// Ends the session's open task turn, and begins another if this prompt is about a task.
    pub(super) fn begin_task_turn(&self, handed: &HandedMessages) -> Result<()> {
        let session = &handed.session;
        let at = Micros(handed.at);
        let sql = "UPDATE task_turns SET ended = ?
                   WHERE session = ? AND began NOT NULL AND ended IS NULL";
        self.run(sql, params![at, session])?;

        // A task's note is always handed over alone.
        let [(conversation, id)] = &handed.messages[..] else {
            return Ok(());
        };
        self.run(
            "UPDATE task_turns SET began = coalesce(began, ?1), ended = NULL
             WHERE session = ?2 AND wake IN (
                SELECT w.id FROM posts p JOIN wakes w ON w.post = p.id
                WHERE p.channel = ?3 AND p.message = ?4 AND p.file = ?5)",
            params![at, session, conversation.channel, id, conversation.file],
        )?;
        Ok(())
    }

    /// Records the outcome of a job's turn. The session's spending still counts for the task until
    /// its next prompt.
    pub(super) fn end_task_turn(&self, wake: &Wake, outcome: &PromptProgress) -> Result<()> {
        let sql = "UPDATE task_turns SET outcome = ? WHERE wake = ?";
        self.run(sql, params![Json(outcome), wake.id])?;
        Ok(())
    }

    /// `None` if the job has had no turn, or a crash has kept its report from coming.
    pub fn outcome_of(&self, wake: &Wake) -> Result<Option<PromptProgress>> {
        if !self.has_table("task_turns")? {
            return Ok(None);
        }
        let sql = "SELECT outcome FROM task_turns WHERE wake = ? AND outcome NOT NULL";
        Ok(self.value(sql, [wake.id])?.map(Json::into_inner))
    }

    /// The task that a job, or a command's notice, is to work on, if it is for one.
    pub fn worked_on_by(&self, item: &Item) -> Result<Option<TaskId>> {
        if !self.has_table("task_turns")? {
            return Ok(None);
        }
        let turns = "SELECT task FROM wakes w JOIN task_turns ON wake = w.id AND duty = 'work'";
        match item {
            Item::Job(job) => self.value(&format!("{turns} WHERE answer = ?"), [&job.answer_id]),
            Item::Task(notice) => {
                let sql = format!(
                    "{turns} JOIN posts p ON w.post = p.id
                     WHERE p.channel = ? AND message = ? AND file = ?"
                );
                let at = &notice.conversation;
                self.value(&sql, params![at.channel, notice.message_id, at.file])
            }
            _ => Ok(None),
        }
    }

    /// What each task has cost since a time. With `only`, the other tasks are left out.
    pub fn spent_by_task(
        &self,
        since: Timestamp,
        only: Option<(&ChannelName, TaskId)>,
    ) -> Result<Vec<(ChannelName, TaskId, Spent)>> {
        if !self.has_table("task_turns")? {
            return Ok(Vec::new());
        }
        // Both conditions name both parameters, so that the same values can be bound.
        let which_tasks = match only {
            Some(_) => "t.channel = ?2 AND task = ?3",
            None => "?2 IS NULL AND ?3 IS NULL",
        };
        // `1 << 62` is a time far in the future, for a turn that has not ended. Ordering by length
        // first puts `t2` before `t10`.
        let sql = format!(
            "SELECT {SUMS}, t.channel, task
             FROM task_turns t CROSS JOIN spending s INDEXED BY spending_by_time
             WHERE {which_tasks} AND s.at >= max(began, ?1) AND s.at < coalesce(ended, 1 << 62)
             AND s.session = t.session AND s.channel = t.channel
             GROUP BY t.channel, task ORDER BY t.channel, length(task), task"
        );
        let (channel, task) = only.unzip();
        let rows: Vec<TaskSpendingRow> = self.rows(&sql, params![Micros(since), channel, task])?;
        Ok(rows
            .into_iter()
            .map(|row| (row.channel, row.task, row.spent))
            .collect())
    }

    /// Who last woke a session in a channel before `at`, other than desk itself.
    pub fn asker_before(
        &self,
        session: &SessionName,
        channel: &ChannelName,
        at: Timestamp,
    ) -> Result<Option<Author>> {
        let wakes = self.wakes_where(
            "w.session = ? AND w.channel = ? AND w.at <= ? AND asker NOT IN (?, ?)
             ORDER BY w.id DESC LIMIT 1",
            params![
                session,
                channel,
                Micros(at),
                Author::board(),
                Handle::desk()
            ],
        )?;
        Ok(wakes.into_iter().next().map(|wake| wake.asker))
    }

    /// When a person's message last woke a session, in any channel.
    pub fn last_asked(&self, session: &SessionName) -> Result<Option<Timestamp>> {
        let sql = "SELECT at FROM wakes WHERE session = ? AND asker = ? ORDER BY id DESC";
        let found = self.value(sql, params![session, Handle::human()])?;
        Ok(found.map(|Micros(at)| at))
    }
}
