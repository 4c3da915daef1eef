//! Saves a worktree's files as a commit on a ref of the repository, without disturbing its local
//! git.
//!
//! The snapshots of a task go to that task's ref. Edits that belong to no task are *loose*, and go
//! to a ref under `refs/desk/CHANNEL/loose/`.

use super::capture::WorktreeState;
use super::change::{self, TaskChange};
use super::lane_preparation::LanePreparation;
use super::paths::hash_file;
use super::worktree::Worktree;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::git::{Merge, Signing};
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::store::teams::WorktreeContents;

impl Worktree<'_> {
    /// Takes a snapshot and returns it, unless nothing has changed since the last one. A worktree
    /// with no task also needs none if the target has all that it contains.
    pub(super) fn snapshot(&mut self) -> Result<Option<Oid>> {
        let state = self.capture()?;
        let saved = Some(state.to_record());
        if self.record.holding.saved == saved {
            return Ok(None);
        }
        if self.record.holding.task.is_none() && self.is_all_on_target(&state)? {
            self.record.holding.work = None;
            self.record.holding.saved = saved;
            self.save()?;
            return Ok(None);
        }

        let commit = match &self.record.holding.work {
            Some(work_ref) => self.commit_snapshot(&state, work_ref)?,
            None => self.start_loose_ref(&state)?,
        };
        self.record.holding.saved = saved;
        self.save()?;
        Ok(Some(commit))
    }

    /// Whether the worktree has no edit, and no commit that the target lacks.
    fn is_all_on_target(&self, state: &WorktreeState) -> Result<bool> {
        let git = &self.repository;
        let is_clean = git.tree_of(&state.head)? == state.tree;
        if !is_clean || state.head == self.base()? {
            return Ok(is_clean);
        }
        git.is_ancestor(&state.head, &self.repo.tip()?)
    }

    /// Puts the first snapshot of loose edits on a new ref, and tells the channel where that is.
    fn start_loose_ref(&mut self, state: &WorktreeState) -> Result<Oid> {
        let channel = &self.repo.team.channel;
        let time = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%3f");
        let loose_ref = format!("refs/desk/{channel}/loose/{}-{time}", self.name);
        let commit = self.commit_snapshot(state, &loose_ref)?;
        self.announce(&format!(
            "The worktree of `{}` has edits that belong to no task, and so do not land. They are kept at `{loose_ref}`.",
            self.name
        ));

        let holding = &mut self.record.holding;
        holding.origin = holding.saved.as_ref().map(|(tree, _)| tree.clone());
        holding.work = Some(loose_ref);
        Ok(commit)
    }

    /// Commits a state of the worktree, and points a ref at the commit.
    pub(super) fn commit_snapshot(&self, state: &WorktreeState, ref_name: &str) -> Result<Oid> {
        // The further parents only keep the agent's own commits from being lost.
        let base = self.base()?;
        let merge_head = self.import_ref("MERGE_HEAD")?;
        let mut parents = vec![&base];
        for commit in std::iter::once(&state.head).chain(&merge_head) {
            if !parents.contains(&commit) {
                parents.push(commit);
            }
        }

        let message = change::snapshot_message(&self.name, &base, &self.unsettled_conflicts());
        let git = &self.repository;
        let commit = git.commit(&state.tree, &parents, &message, Signing::Unsigned)?;
        // Only a snapshot on the tip has the files that are to be checked.
        if let LanePreparation::Begun(commits) = &self.lane_preparation
            && base == self.repo.tip()?
        {
            let _ = commits.send(commit.clone());
        }
        git.set_own_ref(&self.repo.sandbox()?.git_dir, ref_name, &commit)?;
        Ok(commit)
    }

    /// The files in which desk has marked a conflict, and which are still as it wrote them.
    fn unsettled_conflicts(&self) -> Vec<String> {
        let marked = self.record.holding.marked.iter();
        marked
            .filter(|(path, hash)| hash_file(&self.dir.join(path)) == **hash)
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Merges the loose edits with `tip`, if there are any. They do not include what the
    /// worktree's last task left in it.
    pub(super) fn merge_loose_edits(&self, tip: &Oid) -> Result<Option<Merge>> {
        let WorktreeContents {
            task: None,
            work: Some(_),
            origin: Some(origin),
            saved: Some((tree, _)),
            ..
        } = &self.record.holding
        else {
            return Ok(None);
        };
        self.repository.merge(origin, tip, tree).map(Some)
    }

    /// Takes a last snapshot before the worktree is used for something else. If it has work that
    /// has not landed, names the work's ref in its task's thread, and returns that ref.
    pub fn archive_work(&mut self) -> Result<Option<String>> {
        self.snapshot()?;
        let Some(work_ref) = self.record.holding.work.clone() else {
            return Ok(None);
        };
        let Some(change) = TaskChange::at(self.repo, &work_ref)? else {
            return Ok(None);
        };
        if change.files(self.repo)?.is_empty() {
            return Ok(None);
        }
        let Some(task) = self.current_task() else {
            return Ok(Some(work_ref));
        };

        let is_done = task.state == TaskState::Done;
        // Whether this very snapshot is the one that is to land. A task that has just finished has
        // none recorded yet, and will take its latest.
        let is_submitted = match &task.snapshot {
            Some(pinned) => *pinned == change.snapshot,
            None => task.state == TaskState::Landing,
        };
        if is_submitted && is_done {
            return Ok(None);
        }
        // Work that is on its way to the target needs no note.
        if !is_submitted {
            let caveat = if is_done {
                ", as far as it has not landed,"
            } else {
                ""
            };
            let note = format!(
                "The work of `{}` on {}{caveat} is kept at `{work_ref}`.",
                self.name, task.id
            );
            self.repo.record(&task, LandingOutcome::Noted(note))?;
        }
        Ok(Some(work_ref))
    }

    pub(super) fn current_task(&self) -> Option<Task> {
        let id = self.record.holding.task?;
        self.repo.board().ok()?.task(id).ok()
    }
}
