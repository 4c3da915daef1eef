//! Decides whether commits that the user has taken off their branch are to leave the target too.

use std::collections::BTreeSet;

use super::history::{changed_paths, find_squash, task_commits};
use crate::Result;
use crate::landing::message;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::store::base::{BaseRecord, Rewrite};
use crate::work::TeamRepo;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RewriteVerdict {
    /// The user has dropped no commit of their own that the target should lose.
    NothingToUndo,
    Undo,
    /// Undoing the user's commits might take the work of a task with it.
    Entangled,
}

/// The commits that a source has had, and no longer has.
pub(super) struct DroppedCommits<'a> {
    repo: &'a TeamRepo,
    rewrite: &'a Rewrite,
    commits: Vec<Oid>,
}

impl<'a> DroppedCommits<'a> {
    pub fn of(repo: &'a TeamRepo, rewrite: &'a Rewrite) -> Result<Self> {
        let mut commits = Vec::new();
        if repo.git.objects()?.has(&rewrite.old)? {
            commits = repo.git.commits_between(&rewrite.new, &rewrite.old, &[])?;
        }
        Ok(Self {
            repo,
            rewrite,
            commits,
        })
    }

    /// `other_source` is the commit of the other source, if there is one.
    pub fn judge(
        &self,
        record: &BaseRecord,
        tip: &Oid,
        other_source: Option<&Oid>,
    ) -> Result<RewriteVerdict> {
        if self.commits.is_empty() || self.are_partly_in(other_source)? {
            return Ok(RewriteVerdict::NothingToUndo);
        }
        let own = self.users_own(record)?;
        if self.have_tasks_work(record)? {
            if own.is_empty() {
                return Ok(RewriteVerdict::NothingToUndo);
            }
            return Ok(RewriteVerdict::Entangled);
        }
        // An edited squash looks like any commit of the user's.
        if self.share_file_with_task(&own, tip)? {
            return Ok(RewriteVerdict::Entangled);
        }
        Ok(RewriteVerdict::Undo)
    }

    fn are_partly_in(&self, other: Option<&Oid>) -> Result<bool> {
        let Some(other) = other else {
            return Ok(false);
        };
        let shared = self.repo.git.merge_bases(&self.rewrite.old, &[other])?;
        Ok(shared.iter().any(|commit| self.commits.contains(commit)))
    }

    /// Those that are no merge, no task, and no known squash.
    fn users_own(&self, record: &BaseRecord) -> Result<Vec<Oid>> {
        let objects = self.repo.git.objects()?;
        let mut own = Vec::new();
        for id in &self.commits {
            let commit = objects.commit(id)?;
            let is_squash = record.squashes.iter().any(|squash| squash.commit == *id);
            let tasks = message::tasks_quoted_in(&commit.message, &self.repo.team.channel);
            if commit.parents.len() == 1 && !is_squash && tasks.is_empty() {
                own.push(id.clone());
            }
        }
        Ok(own)
    }

    /// Whether they have a task's work that the new commits lack. A rebase keeps all of that.
    fn have_tasks_work(&self, record: &BaseRecord) -> Result<bool> {
        let Rewrite { old, new } = self.rewrite;
        for squash in &record.squashes {
            if self.commits.contains(&squash.commit) {
                let successor = find_squash(self.repo, &squash.of, new)?;
                if successor.is_none_or(|successor| successor.of != squash.of) {
                    return Ok(true);
                }
            }
        }
        let added = self.repo.git.commits_between(old, new, &[])?;
        Ok(!self
            .tasks_in(&self.commits)?
            .is_subset(&self.tasks_in(&added)?))
    }

    fn tasks_in(&self, commits: &[Oid]) -> Result<BTreeSet<TaskId>> {
        let objects = self.repo.git.objects()?;
        let mut tasks = BTreeSet::new();
        for commit in commits {
            let text = objects.commit(commit)?.message;
            tasks.extend(message::tasks_quoted_in(&text, &self.repo.team.channel));
        }
        Ok(tasks)
    }

    /// Whether the rewrite changes a file that one of `own` has changed, and a task too.
    fn share_file_with_task(&self, own: &[Oid], tip: &Oid) -> Result<bool> {
        let Rewrite { old, new } = self.rewrite;
        let mut undone = BTreeSet::new();
        for commit in own {
            undone.append(&mut changed_paths(self.repo, commit)?);
        }
        let differences = self.repo.git.diff(old, new)?;
        let differing: BTreeSet<_> = differences.iter().map(|change| &change.path).collect();
        undone.retain(|path| differing.contains(path));

        for task in task_commits(self.repo, new, tip)? {
            let shares_file = !changed_paths(self.repo, &task)?.is_disjoint(&undone);
            // A task that was built on the dropped commits cannot be in them.
            if shares_file && !self.repo.git.is_ancestor(old, &task)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
