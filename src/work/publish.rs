//! Moves the target to candidates that have passed, or else leaves everything as it was.

use std::fs;
use std::path::{Path, PathBuf};

use super::candidate::StackedWork;
use super::paths::remove_path;
use super::team_repo::TeamRepo;
use crate::fs::signature::WatchedPaths;
use crate::git::target::TargetBranch;
use crate::git::{Git, TreeChange};
use crate::landing::PublishResult;
use crate::protocol::team::Oid;
use crate::store::teams::WorktreeFiles;
use crate::{Error, Result};

/// The name of the lock that git holds while it moves the target. No worktree has this name.
const LOCK: &str = "_target";

/// Says why the user's own work keeps these changes from landing. If it does, `watched` gets the
/// paths of which one changes when that is over.
pub(super) fn watch_obstacle(
    repo: &TeamRepo,
    changes: &[TreeChange],
    watched: &mut WatchedPaths,
) -> Result<Option<String>> {
    let inspect = || TargetBranch::inspect(&repo.git, &repo.team.file.target);
    // The watch begins before the look that counts, so no change can fall between the two.
    let mut with_new_paths = watched.clone();
    with_new_paths.add(inspect()?.paths_to_watch(changes));
    let obstacle = inspect()?.obstacle(changes)?;
    if obstacle.is_some() {
        *watched = with_new_paths;
    }
    Ok(obstacle)
}

/// Says that none of the user's work was in the way of a commit, and shows whether that may have
/// changed. It is found out while the commit is being checked, which spares its landing the wait.
pub struct Clearance {
    tip: Oid,
    commit: Oid,
    paths: Vec<PathBuf>,
    watched: WatchedPaths,
}

impl Clearance {
    /// `None` if something is in the way.
    pub fn find(repo: &TeamRepo, tip: &Oid, commit: &Oid) -> Result<Option<Self>> {
        let changes = repo.git.diff(tip, commit)?;
        let target = TargetBranch::inspect(&repo.git, &repo.team.file.target)?;
        let paths = target.paths_to_watch(&changes);
        let mut watched = WatchedPaths::default();
        watched.add(paths.clone());
        if target.obstacle(&changes)?.is_some() {
            return Ok(None);
        }
        Ok(Some(Self {
            tip: tip.clone(),
            commit: commit.clone(),
            paths,
            watched,
        }))
    }
}

pub struct Publication<'a> {
    pub repo: &'a TeamRepo,
    pub tip: &'a Oid,
    pub stack: &'a [StackedWork],
}

impl Publication<'_> {
    /// Waits for any git that a killed server has left moving the target.
    fn lock(&self) -> Result<(WorktreeFiles, Git)> {
        let lock = WorktreeFiles::lock(&self.repo.home, &self.repo.team.channel, LOCK)?;
        let git = self.repo.git.clone().with_lock(lock.lock_file());
        Ok((lock, git))
    }

    fn commit(&self) -> &Oid {
        self.stack.last().map_or(self.tip, |top| &top.commit)
    }

    /// `record_intent` is called just before git runs, and must make the intent survive a crash. If
    /// this returns an error after that, call [`Self::recover`].
    pub fn publish(
        &self,
        clearance: Option<Clearance>,
        watched: &mut WatchedPaths,
        record_intent: impl FnOnce() -> Result<()>,
    ) -> Result<PublishResult> {
        let (files, git) = self.lock()?;
        let target = TargetBranch::inspect(&git, &self.repo.team.file.target)?;
        match self.reason_not_to(&target, clearance, watched) {
            Ok(None) => {}
            Ok(Some(result)) => return Ok(result),
            Err(error) => return Ok(PublishResult::Failed(error.one_line())),
        }

        // A command that comes later finds the intent, and one that came earlier is seen here.
        record_intent()?;
        let all_stand = self.repo.change(|transaction| {
            for task in self.stack.iter().flat_map(|work| &work.task) {
                if !transaction.board.task(task.id)?.is_unchanged_from(task) {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        if !all_stand {
            return Ok(PublishResult::Abandoned);
        }

        // Where the branch is afterwards decides the result, whatever git has reported.
        let mark = files.begun_path();
        fs::write(&mark, self.commit().as_str())
            .map_err(|cause| Error::io("write", &mark, cause))?;
        let attempt = target.advance(self.tip, self.commit());
        match (self.settle(&target, &mark)?, attempt) {
            (PublishResult::Abandoned, Err(error)) if self.repo.tip()? == *self.tip => {
                Ok(PublishResult::Failed(error.one_line()))
            }
            (result, _) => Ok(result),
        }
    }

    fn reason_not_to(
        &self,
        target: &TargetBranch<'_>,
        clearance: Option<Clearance>,
        watched: &mut WatchedPaths,
    ) -> Result<Option<PublishResult>> {
        let repo = self.repo;
        // `git gc` may have pruned the candidates, which are then built again.
        if repo.tip()? != *self.tip || !repo.git.objects()?.has(self.commit())? {
            return Ok(Some(PublishResult::Abandoned));
        }
        let changes = repo.git.diff(self.tip, self.commit())?;
        let is_still_clear = clearance.is_some_and(|clearance| {
            clearance.tip == *self.tip
                && clearance.commit == *self.commit()
                && !target.is_busy()
                && clearance.paths == target.paths_to_watch(&changes)
                && !clearance.watched.has_changed()
        });
        if !is_still_clear && target.obstacle(&changes)?.is_some() {
            return self.obstructed(watched).map(Some);
        }

        for lock in target.lock_files(&repo.sandbox()?.git_dir) {
            if lock.exists() {
                let problem = format!(
                    "{} keeps git from moving {}",
                    lock.display(),
                    repo.team.file.target
                );
                watched.add([lock]);
                return Err(
                    Error::failed(problem).hint("if no git is running there, remove that file")
                );
            }
        }
        Ok(None)
    }

    /// Finds the tasks that the user's own work is in the way of. The others can land without them.
    fn obstructed(&self, watched: &mut WatchedPaths) -> Result<PublishResult> {
        let mut obstructed = Vec::new();
        let mut parent = self.tip;
        for StackedWork { id, commit, .. } in self.stack {
            let changes = self.repo.git.diff(parent, commit)?;
            if let Some(why) = watch_obstacle(self.repo, &changes, watched)? {
                obstructed.push((*id, why));
            }
            parent = commit;
        }
        if obstructed.is_empty() {
            let why = "your checkout was in the way of these tasks together";
            return Ok(PublishResult::Failed(why.into()));
        }
        Ok(PublishResult::Obstructed(obstructed))
    }

    /// Finds out whether a publication that was cut off has happened, and undoes any half of it.
    pub fn recover(&self) -> Result<PublishResult> {
        let (files, git) = self.lock()?;
        let target = TargetBranch::inspect(&git, &self.repo.team.file.target)?;
        self.settle(&target, &files.begun_path())
    }

    /// `mark` names the commit if git has been started. If it has not, a file that is missing or
    /// cut short is the user's own doing, and must stay so.
    fn settle(&self, target: &TargetBranch<'_>, mark: &Path) -> Result<PublishResult> {
        let git = &self.repo.git;
        let tip = self.repo.tip()?;
        let has_begun = fs::read_to_string(mark).is_ok_and(|text| text == self.commit().as_str());
        let exists = git.objects()?.has(self.commit())?;
        if exists && has_begun && tip == *self.tip {
            target.undo_advance(self.tip, self.commit())?;
        }
        remove_path(mark)?;

        if exists && tip != *self.tip && git.is_ancestor(self.commit(), &tip)? {
            return Ok(PublishResult::Landed);
        }
        Ok(PublishResult::Abandoned)
    }
}
