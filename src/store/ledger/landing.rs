//! What desk knows at first hand of a team's tasks, and the state of its landing queues.
//!
//! A board's log is in `channels/`, where an agent outside the team may be able to write. So only
//! what is recorded here can land, approve or finish a task of a team.

use std::path::PathBuf;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::alerts::Alert;
use super::columns::Json;
use super::database::Ledger;
use crate::Result;
use crate::landing::LandingQueue;
use crate::protocol::team::task::TaskId;
use crate::protocol::team::{Branch, Oid};
use crate::protocol::{ChannelName, Handle, MessageId};
use crate::store::base::IncomingCommit;

/// An unfinished task of a team.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamTask {
    pub id: TaskId,
    /// This tells the task from one of the same id on an earlier board.
    pub thread: MessageId,
    pub no_code: bool,
    /// The reviewer that it was added with.
    pub review: Option<Handle>,
    /// Who has asked for it, if it came by token.
    pub requester: Option<Handle>,
    /// It has gone back for a red check.
    pub was_red: bool,
    /// It has gone back for files such as build output, on which its holder may now insist.
    pub was_questioned: bool,
    /// What its holder has last handed in.
    pub hand_in: Option<HandIn>,
    /// The parts of its work that no snapshot may have, while no worktree has them either.
    #[serde(default)]
    pub omitted: Vec<OmittedFile>,
    #[serde(default)]
    pub seed: Option<TaskSeed>,
}

impl TeamTask {
    /// The commit of the user's that the task is to merge.
    pub fn merged_commit(&self) -> Option<&Oid> {
        match &self.seed {
            Some(TaskSeed::Merge(incoming)) => Some(&incoming.commit),
            _ => None,
        }
    }
}

/// The work with which desk itself begins a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskSeed {
    /// The task lands as a merge of these commits of the user's.
    Merge(IncomingCommit),
    /// The reversal of this commit.
    Revert(Oid),
}

/// A file or folder that desk has moved out of a worktree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OmittedFile {
    /// Its path in the worktree.
    pub path: String,
    pub kept_at: PathBuf,
    /// What the task's snapshot has at that path.
    pub replaces: Option<Oid>,
}

/// The record of one `desk tasks done`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HandIn {
    /// The note with which the holder got the task.
    pub claim: MessageId,
    pub holder: Handle,
    /// `None` until the worktree has been saved.
    pub snapshot: Option<Oid>,
    /// Who has yet to approve the work.
    pub reviewer: Option<Handle>,
    /// A person has done the work, or has approved it.
    pub has_persons_approval: bool,
    /// The repository's hooks have accepted its commit.
    pub has_passed_hooks: bool,
    /// The summary as the `commit-msg` hook has rewritten it.
    pub reworded: Option<String>,
}

impl Ledger {
    pub fn team_task(&self, channel: &ChannelName, id: TaskId) -> Result<Option<TeamTask>> {
        if !self.has_table("team_tasks")? {
            return Ok(None);
        }
        let sql = "SELECT record FROM team_tasks WHERE channel = ? AND task = ?";
        Ok(self.value(sql, params![channel, id])?.map(Json::into_inner))
    }

    pub fn team_task_ids(&self, channel: &ChannelName) -> Result<Vec<TaskId>> {
        if !self.has_table("team_tasks")? {
            return Ok(Vec::new());
        }
        self.column("SELECT task FROM team_tasks WHERE channel = ?", [channel])
    }

    pub fn save_team_task(&self, channel: &ChannelName, task: &TeamTask) -> Result<()> {
        let sql = "REPLACE INTO team_tasks VALUES (?, ?, ?)";
        self.run(sql, params![channel, task.id, Json(task)])?;
        Ok(())
    }

    /// Does nothing if the task has no record.
    pub fn change_team_task(
        &self,
        channel: &ChannelName,
        id: TaskId,
        change: impl FnOnce(&mut TeamTask),
    ) -> Result<()> {
        self.transaction(|| {
            let Some(mut task) = self.team_task(channel, id)? else {
                return Ok(());
            };
            change(&mut task);
            self.save_team_task(channel, &task)
        })
    }

    pub fn finish_team_task(&self, channel: &ChannelName, id: TaskId) -> Result<()> {
        let sql = "DELETE FROM team_tasks WHERE channel = ? AND task = ?";
        self.run(sql, params![channel, id])?;
        Ok(())
    }

    /// Whether the tasks that a team had before this ledger have been given their records.
    pub fn has_adopted_tasks(&self, channel: &ChannelName) -> Result<bool> {
        self.exists("SELECT 1 FROM done WHERE what = ?", [adoption_key(channel)])
    }

    pub fn mark_tasks_adopted(&self, channel: &ChannelName) -> Result<bool> {
        self.mark_done(&adoption_key(channel))
    }

    /// Whether the operator has been told that this landed commit has left its branch.
    pub fn has_reported_loss(&self, commit: &Oid) -> Result<bool> {
        self.exists("SELECT 1 FROM done WHERE what = ?", [loss_key(commit)])
    }

    pub fn report_loss(&self, commit: &Oid, alert: &Alert) -> Result<()> {
        self.alert_once(&loss_key(commit), alert)
    }

    /// Does nothing if there has been an alert with this key, even one that is dismissed.
    pub fn alert_once(&self, key: &str, alert: &Alert) -> Result<()> {
        self.transaction(|| {
            if self.mark_done(key)? {
                self.alert(alert)?;
            }
            Ok(())
        })
    }

    /// Forgets the tasks and the queues of a team that is no more.
    pub fn forget_landing(&self, channel: &ChannelName) -> Result<()> {
        if !self.has_file() {
            return Ok(());
        }
        self.transaction(|| {
            self.run("DELETE FROM team_tasks WHERE channel = ?", [channel])?;
            self.run("DELETE FROM landing_queues WHERE channel = ?", [channel])?;
            self.run("DELETE FROM done WHERE what = ?", [adoption_key(channel)])?;
            Ok(())
        })
    }

    /// A branch that nothing has landed on has an empty queue.
    pub fn landing_queue(&self, channel: &ChannelName, branch: &Branch) -> Result<LandingQueue> {
        if !self.has_table("landing_queues")? {
            return Ok(LandingQueue::default());
        }
        let sql = "SELECT state FROM landing_queues WHERE channel = ? AND branch = ?";
        let state = self.value(sql, params![channel, branch.as_str()])?;
        Ok(state.map(Json::into_inner).unwrap_or_default())
    }

    pub fn save_landing_queue(
        &self,
        channel: &ChannelName,
        branch: &Branch,
        queue: &LandingQueue,
    ) -> Result<()> {
        let sql = "REPLACE INTO landing_queues VALUES (?, ?, ?)";
        self.run(sql, params![channel, branch.as_str(), Json(queue)])?;
        Ok(())
    }
}

fn adoption_key(channel: &ChannelName) -> String {
    format!("the tasks of #{channel}")
}

fn loss_key(commit: &Oid) -> String {
    format!("the loss of {commit}")
}
