//! One team's repository and board, as each piece of its work sees them.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::git::Git;
use super::repository;
use crate::board::{Board, BoardTransaction, LandingOutcome, Task};
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::protocol::{Body, Conversation, Handle};
use crate::sandbox::survey::survey;
use crate::sandbox::{Purpose, SandboxPolicy};
use crate::store::sandboxes::SandboxRecord;
use crate::store::tasks::Boards;
use crate::store::teams::TeamRecord;
use crate::store::{Home, Store};
use crate::{Error, Result};

#[derive(Clone)]
pub struct TeamRepo {
    pub home: Home,
    pub store: Arc<dyn Store>,
    pub team: TeamRecord,
    /// For the repository as a whole.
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

    /// For `desk up`, which tries a sandbox before it saves it.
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
        let Self {
            home, team, git, ..
        } = self;
        if let Some(record) = home.sandbox_record(&team.channel)? {
            return Ok(self.sandbox.get_or_init(|| record));
        }
        // A team of 0.2.0 has none until its next `desk up`.
        let record = survey(
            home,
            team,
            &Environment::current(home),
            repository::facts(git)?,
        )?;
        home.save_sandbox_record(&team.channel, &record)?;
        Ok(self.sandbox.get_or_init(|| record))
    }

    pub fn policy(&self, worktree: &str, purpose: Purpose) -> Result<SandboxPolicy> {
        SandboxPolicy::new(&self.home, &self.team, self.sandbox()?, worktree, purpose)
    }

    pub fn tip(&self) -> Result<Oid> {
        let target = &self.team.file.target;
        self.git.resolve(&target.full_name())?.ok_or_else(|| {
            Error::failed(format!("the branch {target} is gone")).hint("make it again: desk up")
        })
    }

    /// Whether a member's worktree is to be made ready for a task. An agent's folder always is.
    pub fn needs_worktree(&self, member: &Handle, task: &Task) -> bool {
        let is_coding = task.state == TaskState::Working && !task.spec.no_code;
        task.purpose().is_some() && (is_coding || self.team.sessions.contains_key(member))
    }

    /// It is empty if the channel has yet to be made, or has been destroyed.
    pub fn board(&self) -> Result<Board> {
        match Boards::of(&*self.store)?.load(&self.team.channel) {
            Ok(Some(loaded)) => loaded.whole(),
            Ok(None)
            | Err(Error {
                kind: Kind::NotFound,
                ..
            }) => Ok(Board::default()),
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
            let mut draft = BoardTransaction::new(board, &channel, Timestamp::now());
            let result = change(&mut draft)?;
            Ok((draft.finish(ids::message_id()?), result))
        })
    }

    pub fn record(&self, task: &Task, finding: LandingOutcome) -> Result<()> {
        self.change(|draft| {
            // Work that began before the last `desk up` must not put back a hold that `up` has lifted.
            let is_outdated = matches!(finding, LandingOutcome::Held(_))
                && self
                    .home
                    .team(&self.team.channel)?
                    .is_some_and(|now| now.up_since > self.team.up_since);
            if is_outdated {
                Ok(())
            } else {
                draft.record(task, finding)
            }
        })
    }

    /// Lets the server try again whatever it has given up on. Call this once the team is saved as up.
    pub fn lift_holds(&self) -> Result<()> {
        self.change(|draft| {
            let tasks = draft.board.active()?;
            let mut held = tasks.iter().filter(|task| task.hold.is_some());
            held.try_for_each(|task| draft.record(task, LandingOutcome::HoldEnded))
        })
    }

    /// Posts what belongs to no task.
    pub(super) fn announce(&self, text: &str) -> Result<()> {
        let root = Conversation::root(&self.team.channel);
        let body = text.parse::<Body>()?;
        let mut transaction = self.store.begin(&root.channel)?;
        let note = ids::message(None, &Handle::desk(), &body)?;
        transaction.append(
            &root,
            &note,
            crate::store::Attempt::First,
            &Default::default(),
        )?;
        transaction.commit()
    }
}
