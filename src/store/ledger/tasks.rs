//! The wake-ups that task boards make, how they have ended, and what they have cost.

use jiff::Timestamp;
use rusqlite::params;

use super::causes::Handoff;
use super::columns::{Json, Micros};
use super::enter::{EnteredMessage, Recipient};
use super::spending::{SUMS, Sums};
use super::{Ledger, Wake, WakeState};
use crate::Result;
use crate::board::turns::PromptProgress;
use crate::fs::ids;
use crate::protocol::agent::spending::Spent;
use crate::protocol::session::queue::{Item, Notice};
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
}

impl Ledger {
    /// A ledger has these tables once a server of this release has opened it.
    pub(super) fn has_tasks(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM sqlite_schema WHERE name = 'outages'", [])
    }

    /// The name of the table of turns, if the ledger has it.
    pub(super) fn task_turns(&self) -> Result<Option<&'static str>> {
        Ok(self.has_tasks()?.then_some("task_turns"))
    }

    pub(super) fn add_task_tables(self) -> Result<Self> {
        if !self.has_tasks()? {
            self.transaction(|| self.batch(include_str!("tasks.sql")))?;
        }
        Ok(self)
    }

    /// Has the server queue a wake-up. Each note opens a round, so no relay limit counts a task.
    pub fn summon(&self, summons: &TaskWake<'_>, now: Timestamp) -> Result<()> {
        let TaskWake {
            channel,
            member,
            note,
            is_headless,
            task,
        } = summons;
        self.transaction(|| {
            let mut cause = self.open_round(false)?;
            let post = match self.post_of(&channel.name, note)? {
                Some((post, round)) => {
                    cause.round = round;
                    post
                }
                None => self.add_post(&channel.name, note, cause)?,
            };
            let asker = &Author::board();
            let origin = EnteredMessage { channel, post, asker, body: "", cause, is_opening: true, is_limited: false, now };
            let answer = is_headless.then(ids::message_id).transpose()?;
            let wake = self.hand_off(&origin, &Recipient { member, answer, held_by: None })?;
            // The board watches its own turns, so no supervisor is told of a silence.
            let sql = "UPDATE wakes SET state = ?, is_watched = 0 WHERE id = ?";
            self.run(sql, params![Json(WakeState::Released), wake])?;
            let Some((task, duty)) = task else { return Ok(()) };
            let sql = "INSERT INTO task_turns (wake, channel, task, duty, session) VALUES (?, ?, ?, ?, ?)";
            self.run(sql, params![wake, channel.name, task, Json(duty), member.session]).map(drop)
        })
    }

    /// What a session spends from here on is for the task that has woken it, or for none.
    pub(super) fn begin_task_turn(
        &self,
        Handoff {
            session,
            messages,
            at,
        }: &Handoff,
    ) -> Result<()> {
        let sql = "UPDATE task_turns SET ended = ? WHERE session = ? AND began NOT NULL AND ended IS NULL";
        self.run(sql, params![Micros(*at), session])?;
        let [(conversation, id)] = &messages[..] else {
            return Ok(());
        };
        self.run(
            "UPDATE task_turns SET began = coalesce(began, ?1), ended = NULL WHERE session = ?2 AND wake IN (
                SELECT w.id FROM posts p JOIN wakes w ON w.post = p.id
                WHERE p.channel = ?3 AND p.message = ?4 AND p.file = ?5)",
            params![Micros(*at), session, conversation.channel, id, conversation.file],
        )
        .map(drop)
    }

    pub(super) fn end_task_turn(&self, wake: &Wake, outcome: &PromptProgress) -> Result<()> {
        self.run(
            "UPDATE task_turns SET outcome = ? WHERE wake = ?",
            params![Json(outcome), wake.id],
        )
        .map(drop)
    }

    /// `None` if the job has had no turn, or a crash has kept its report from coming.
    pub fn outcome_of(&self, wake: &Wake) -> Result<Option<PromptProgress>> {
        let sql = "SELECT outcome FROM task_turns WHERE wake = ? AND outcome NOT NULL";
        Ok(self.row(sql, [wake.id])?.map(|(Json(outcome),)| outcome))
    }

    /// The task that a job, or a command's notice, is to work on, if it is for one.
    pub fn worked_on_by(&self, item: &Item) -> Result<Option<TaskId>> {
        let turns = "SELECT task FROM wakes w JOIN task_turns ON wake = w.id AND duty = 'work'";
        let found = match item {
            Item::Job(job) => self.row(&format!("{turns} WHERE answer = ?"), [&job.answer_id])?,
            Item::Task(Notice { conversation, message_id, .. }) => self.row(
                &format!("{turns} JOIN posts p ON w.post = p.id WHERE p.channel = ? AND message = ? AND file = ?"),
                params![conversation.channel, message_id, conversation.file],
            )?,
            _ => None,
        };
        Ok(found.map(|(task,)| task))
    }

    /// What each task has cost since a time, or what one has.
    pub fn spent_by_task(
        &self,
        since: Timestamp,
        only: Option<(&ChannelName, TaskId)>,
    ) -> Result<Vec<(ChannelName, TaskId, Spent)>> {
        if !self.has_tasks()? {
            return Ok(Vec::new());
        }
        let which = if only.is_some() {
            "t.channel = ?2 AND task = ?3"
        } else {
            "?2 IS NULL AND ?3 IS NULL"
        };
        let sql = format!(
            "SELECT t.channel, task, {SUMS} FROM task_turns t CROSS JOIN spending s INDEXED BY spending_by_time
             WHERE {which} AND s.at >= max(began, ?1) AND s.at < coalesce(ended, 1 << 62)
             AND s.session = t.session AND s.channel = t.channel
             GROUP BY t.channel, task ORDER BY t.channel, length(task), task"
        );
        let (channel, task) = only.unzip();
        let rows = self.rows(&sql, params![Micros(since), channel, task])?;
        let sum = |(channel, task, a, b, c, d)| (channel, task, Sums(a, b, c, d).into());
        Ok(rows.into_iter().map(sum).collect())
    }

    /// When a person's message last woke a session, in any channel.
    pub fn last_asked(&self, session: &SessionName) -> Result<Option<Timestamp>> {
        let sql = "SELECT at FROM wakes WHERE session = ? AND asker = ? ORDER BY id DESC";
        Ok(self
            .row(sql, params![session, Handle::human()])?
            .map(|(Micros(at),)| at))
    }
}
