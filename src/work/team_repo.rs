//! Access to one team's repository, board and sandbox settings.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::git::Git;
use super::repository;
use crate::board::{Board, BoardTransaction, LandingOutcome, Task};
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::api::wire::Conditions;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::protocol::{Body, Conversation, Handle};
use crate::sandbox::survey::survey;
use crate::sandbox::{Purpose, SandboxPolicy};
use crate::store::sandboxes::SandboxRecord;
use crate::store::tasks::Boards;
use crate::store::teams::TeamRecord;
use crate::store::{Attempt, Home, Store};
use crate::{Error, Result};

/// What every job on a team's repository needs. `team` is the record as it was when this was made.
#[derive(Clone)]
pub struct TeamRepo {
    pub home: Home,
    pub store: Arc<dyn Store>,
    pub team: TeamRecord,
    /// Runs git in the user's checkout.
    pub(super) git: Git,
    sandbox: Arc<OnceLock<SandboxRecord>>,
}

impl TeamRepo {
    pub fn new(home: &Home, store: &Arc<dyn Store>, team: TeamRecord) -> Self {
        let git = Git::new(&team.repository, Environment::from(&team.env));
        Self {
            home: home.clone(),
            store: store.clone(),
            team,
            git,
            sandbox: Arc::default(),
        }
    }

    /// Uses `record` in place of the saved one. `desk up` tries a sandbox before it saves it.
    #[must_use]
    pub fn with_sandbox(self, record: SandboxRecord) -> Self {
        Self {
            sandbox: Arc::new(record.into()),
            ..self
        }
    }

    pub fn sandbox(&self) -> Result<&SandboxRecord> {
        if let Some(record) = self.sandbox.get() {
            return Ok(record);
        }
        let record = match self.home.sandbox_record(&self.team.channel)? {
            Some(record) => record,
            None => self.create_sandbox_record()?,
        };
        Ok(self.sandbox.get_or_init(|| record))
    }

    /// A team that desk 0.2.0 started has no record until its next `desk up`.
    fn create_sandbox_record(&self) -> Result<SandboxRecord> {
        let env = Environment::current(&self.home);
        let facts = repository::facts(&self.git)?;
        let record = survey(&self.home, &self.team, &env, facts)?;
        self.home.save_sandbox_record(&self.team.channel, &record)?;
        Ok(record)
    }

    pub fn policy(&self, worktree: &str, purpose: Purpose) -> Result<SandboxPolicy> {
        SandboxPolicy::new(&self.home, &self.team, self.sandbox()?, worktree, purpose)
    }

    /// The commit that the target branch is at.
    pub fn tip(&self) -> Result<Oid> {
        let target = &self.team.file.target;
        self.git.resolve(&target.full_name())?.ok_or_else(|| {
            Error::failed(format!("the branch {target} is gone")).hint("make it again: desk up")
        })
    }

    /// Whether desk must prepare a member's worktree for a task. The team's own agents run in their
    /// worktrees, so they need that even for a review, or for a task with no code.
    pub fn needs_worktree(&self, member: &Handle, task: &Task) -> bool {
        let is_coding = task.state == TaskState::Working && !task.spec.no_code;
        task.purpose().is_some() && (is_coding || self.team.sessions.contains_key(member))
    }

    /// Loads the board. It is empty if the channel does not exist.
    pub fn board(&self) -> Result<Board> {
        match Boards::of(&*self.store)?.load(&self.team.channel) {
            Ok(Some(loaded)) => loaded.whole(),
            Ok(None) => Ok(Board::default()),
            Err(error) if error.kind == Kind::NotFound => Ok(Board::default()),
            Err(error) => Err(error),
        }
    }

    /// Lets `change` add steps to the board, which nobody else can change meanwhile.
    pub(super) fn change<T>(
        &self,
        change: impl FnOnce(&mut BoardTransaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let name = &self.team.channel;
        Boards::of(&*self.store)?.change(name, |board| {
            let channel = self.store.channel(name)?;
            let mut transaction = BoardTransaction::new(board, &channel, Timestamp::now());
            let result = change(&mut transaction)?;
            Ok((transaction.finish(ids::message_id()?), result))
        })
    }

    /// Records on the board what has happened to a task's work.
    pub fn record(&self, task: &Task, outcome: LandingOutcome) -> Result<()> {
        self.change(|transaction| {
            // A job that began before the last `desk up` must not restore a hold that `up` lifted.
            let is_hold = matches!(outcome, LandingOutcome::Held(_));
            if is_hold && self.has_restarted()? {
                return Ok(());
            }
            transaction.record(task, outcome)
        })
    }

    /// Whether `desk up` has run since the team's record was loaded.
    fn has_restarted(&self) -> Result<bool> {
        let current = self.home.team(&self.team.channel)?;
        Ok(current.is_some_and(|current| current.up_since > self.team.up_since))
    }

    /// Lets the server retry whatever it has given up on. Call this once the team is saved as up.
    pub fn lift_holds(&self) -> Result<()> {
        self.change(|transaction| {
            for task in transaction.board.active()? {
                if task.hold.is_some() {
                    transaction.record(&task, LandingOutcome::HoldEnded)?;
                }
            }
            Ok(())
        })
    }

    /// Posts a note that belongs to no task in the channel's main conversation.
    pub(super) fn announce(&self, text: &str) -> Result<()> {
        let root = Conversation::root(&self.team.channel);
        let body = text.parse::<Body>()?;
        let mut transaction = self.store.begin(&root.channel)?;
        let note = ids::message(None, &Handle::desk(), &body)?;
        transaction.append(&root, &note, Attempt::First, &Conditions::default())?;
        transaction.commit()
    }
}
