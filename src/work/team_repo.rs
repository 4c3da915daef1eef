//! Access to one team's repository, board and sandbox settings.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;

use super::repository;
use crate::board::{Board, BoardTransaction, LandingOutcome, Task};
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::git::{self, Git, Signing};
use crate::protocol::api::wire::Conditions;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::protocol::{Body, ChannelName, Conversation, Handle};
use crate::sandbox::survey::survey;
use crate::sandbox::{Purpose, SandboxPolicy};
use crate::store::base::BaseSource;
use crate::store::sandboxes::SandboxRecord;
use crate::store::tasks::Boards;
use crate::store::teams::TeamRecord;
use crate::store::{Attempt, Home, Ledger, Store};
use crate::{Error, Result};

/// One run of git may take as long as the check, but no team's limit makes that shorter than this.
const SHORTEST_GIT_TIMEOUT: Duration = Duration::from_mins(1);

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

/// How the names of all the refs that desk keeps for a team begin.
pub(super) fn own_refs_folder(channel: &ChannelName) -> String {
    format!("refs/desk/{channel}/")
}

/// desk fetches to a ref of its own. If it moved the user's remote-tracking branch, their
/// `git push --force-with-lease` would overwrite commits that they have never seen.
pub(super) fn upstream_ref(channel: &ChannelName) -> String {
    own_refs_folder(channel) + "upstream"
}

impl TeamRepo {
    pub fn new(home: &Home, store: &Arc<dyn Store>, team: TeamRecord) -> Self {
        let timeout = team.file.time_limit();
        // A partial clone may fetch in any run of git.
        let mut env = Environment::from(&team.env);
        env.extend(&Environment::from(&team.key_env));
        let git = Git::new(&team.repository, env)
            .with_timeout(timeout.clamp(SHORTEST_GIT_TIMEOUT, git::LONGEST_TIMEOUT));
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

    /// The files of which one changes whenever this ref moves.
    pub fn files_of_ref(&self, name: &str) -> Result<[PathBuf; 3]> {
        let git_dir = &self.sandbox()?.git_dir;
        Ok([name, "packed-refs", "reftable/tables.list"].map(|name| git_dir.join(name)))
    }

    /// The files of which one changes whenever the target moves, or a branch that it follows.
    pub fn files_of_branches(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::from(self.files_of_ref(&self.team.file.target.full_name())?);
        for (_, name) in self.source_refs() {
            files.extend(self.files_of_ref(&name)?);
        }
        Ok(files)
    }

    pub(super) fn upstream_ref(&self) -> String {
        upstream_ref(&self.team.channel)
    }

    /// The refs whose commits are merged into the target. They need not exist.
    pub(super) fn source_refs(&self) -> Vec<(BaseSource, String)> {
        match self.team.base() {
            Some(base) if *base != self.team.file.target => vec![
                (BaseSource::Branch, base.full_name()),
                (BaseSource::Upstream, self.upstream_ref()),
            ],
            _ => Vec::new(),
        }
    }

    /// Ends the git process that an idle team would otherwise keep.
    pub fn close_idle_git(&self) {
        self.git.close_if_old();
    }

    pub(super) fn set_own_ref(&self, name: &str, commit: &Oid) -> Result<()> {
        self.git.set_own_ref(&self.sandbox()?.git_dir, name, commit)
    }

    /// Makes a commit that is to land, which is signed if the user signs their own.
    pub(super) fn commit_to_land(
        &self,
        author: &Handle,
        tree: &Oid,
        parents: &[&Oid],
        message: &str,
    ) -> Result<Oid> {
        let mut git = self.git.clone();
        if !author.is_human() {
            git = git.with_env("GIT_AUTHOR_NAME", author.as_str());
        }
        if !self.signs()? {
            return git.commit(tree, parents, message, Signing::Unsigned);
        }
        git.commit(tree, parents, message, Signing::Signed)
            .map_err(|error| {
                Error::failed(format!("desk cannot sign a commit: {}", error.message)).hint(
                    "make your key usable with no prompt and run desk up, or add sign = false to desk.toml",
                )
            })
    }

    fn signs(&self) -> Result<bool> {
        match self.team.file.sign {
            Some(signs) => Ok(signs),
            None => Ok(self.git.settings()?.is_true("commit.gpgsign")),
        }
    }

    /// Fails if commits are to be signed, and one on top of `parent` cannot be.
    pub fn try_signing(&self, parent: &Oid) -> Result<()> {
        if self.signs()? {
            let tree = self.git.tree_of(parent)?;
            self.commit_to_land(
                &Handle::human(),
                &tree,
                &[parent],
                "A trial of the signing key",
            )?;
        }
        Ok(())
    }

    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::open(&self.home)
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
