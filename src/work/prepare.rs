//! Puts a task into a worktree: the target's tip, merged with the work on the task so far.

use std::path::Path;

use super::capture::WorktreeState;
use super::change::TaskChange;
use super::worktree::Worktree;
use crate::Result;
use crate::board::Task;
use crate::git::Merge;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::store::teams::WorktreeContents;

/// What a worktree is to start from, for the work on a task or for its review.
struct StartingPoint {
    tip: Oid,
    earlier: Option<TaskChange>,
    /// The tip's files, merged with the earlier work or with loose edits.
    tree: Oid,
    conflicts: Option<Vec<String>>,
    differs_from_tip: bool,
    /// The branch that the agent sees. A review has none.
    branch: Option<String>,
}

/// Whether the member took the task with a command of its own. A task that the board hands out
/// comes with a prompt.
pub(super) fn is_self_taken(task: &Task) -> bool {
    task.prompt.is_none()
}

impl Worktree<'_> {
    /// Whether the worktree's snapshots go to this task's ref.
    pub(super) fn holds(&self, task: &Task) -> bool {
        self.record.holding.work == Some(task.work_ref(&self.repo.team.channel))
    }

    /// Saves what the worktree has, and gives it the files of a task. The task is to be worked on
    /// if its state is `Working`, and otherwise to be reviewed. Returns the tree of those files.
    pub(super) fn check_out_task(&mut self, task: &Task) -> Result<Oid> {
        let is_work = task.state == TaskState::Working;
        let is_same_task = is_work && self.holds(task);
        if is_same_task {
            self.snapshot()?;
        } else {
            self.archive_work()?;
        }

        let mut start = self.starting_point(task)?;
        if is_same_task {
            self.switch_to(&start)?;
        } else {
            self.switch_to_new_task(&start)?;
        }
        let mut omitted = self.omitted_work();
        let mut conflicts = start.conflicts.take().unwrap_or_default();
        let mut tree = start.tree.clone();
        if is_work && let Some(earlier) = &start.earlier {
            let side_files = self.stage_side_files(task.id, &start.tip, earlier, &conflicts)?;
            if !conflicts.is_empty() {
                self.show_as_unmerged(&conflicts, earlier, &start)?;
            }
            if !side_files.is_empty() {
                tree = self.capture()?.tree;
            }
            conflicts.extend(earlier.unsettled.iter().cloned());
            conflicts.extend(side_files);
        }
        conflicts.sort();
        conflicts.dedup();

        let work_ref = task.work_ref(&self.repo.team.channel);
        let state = WorktreeState {
            tree,
            head: start.tip,
        };
        self.record.holding = WorktreeContents {
            task: is_work.then_some(task.id),
            work: is_work.then(|| work_ref.clone()),
            saved: Some(state.to_record()),
            is_resumed: start.differs_from_tip,
            marked: self.hash_marked_files(&conflicts),
            conflicts,
            ..WorktreeContents::default()
        };
        if is_work && (start.earlier.is_some() || start.differs_from_tip) {
            // Save the merged work as a snapshot on top of the new tip. If the task's ref stayed on
            // the old tip, the next merge would find the same conflict again.
            self.commit_snapshot(&state, &work_ref)?;
        }
        self.save()?;

        // These come last, so that after a crash they are in a worktree that holds their task.
        if is_work {
            omitted.extend(self.move_omitted_in(task.id, &state.tree)?);
            self.force_ignored(&omitted, start.branch.as_deref())?;
        }
        Ok(start.tree)
    }

    /// Gives the local git each side of these files, as after a merge that has stopped at them.
    fn show_as_unmerged(
        &self,
        files: &[String],
        earlier: &TaskChange,
        start: &StartingPoint,
    ) -> Result<()> {
        let index = self.temporary_index()?;
        let sides = [&earlier.base, &start.tip, &earlier.snapshot];
        // The local git is told to overlook encrypted files, which it cannot do with unmerged ones.
        let encrypted = self.encrypted_files(&index)?;
        let mut files = files.to_vec();
        files.retain(|file| !encrypted.contains(Path::new(file)));
        self.git_with_index(&index)?.mark_unmerged(&files, sides)?;
        self.replace_local_git(&start.tip, start.branch.as_deref(), &index)
    }

    fn starting_point(&self, task: &Task) -> Result<StartingPoint> {
        let git = &self.repository;
        let channel = &self.repo.team.channel;
        let is_work = task.state == TaskState::Working;
        let tip = self.repo.tip()?;
        let earlier = if is_work {
            TaskChange::at(self.repo, &task.work_ref(channel))?
        } else if let Some(snapshot) = &task.snapshot {
            Some(TaskChange::of(self.repo, snapshot)?)
        } else {
            None
        };

        let merge = match &earlier {
            Some(earlier) => Some(earlier.apply_to(self.repo, &tip)?),
            // A member that takes a task itself may have begun on it already.
            None if is_self_taken(task) => self.merge_loose_edits(&tip)?,
            None => None,
        };
        let tip_tree = git.tree_of(&tip)?;
        let Merge { tree, conflicts } = merge.unwrap_or_else(|| Merge::clean(tip_tree.clone()));

        Ok(StartingPoint {
            tip,
            earlier,
            differs_from_tip: tree != tip_tree,
            tree,
            conflicts,
            branch: is_work.then(|| format!("refs/heads/desk/{channel}/{}", task.id)),
        })
    }

    fn switch_to(&mut self, start: &StartingPoint) -> Result<()> {
        self.switch(&start.tree, &start.tip, start.branch.as_deref())?;
        self.copy_private_files()
    }

    /// Like [`Self::switch_to`], but leaves nothing of the last task that git would add.
    fn switch_to_new_task(&mut self, start: &StartingPoint) -> Result<()> {
        let mut has_new_rules = false;
        if let Some(captured) = self.index_facts() {
            let changes = self.repository.diff(&captured.tree, &start.tree)?;
            has_new_rules = changes
                .iter()
                .any(|change| change.path.ends_with(".gitignore"));
        }
        self.move_omitted_out()?;
        self.switch_to(start)?;

        // The last task's `.gitignore` may have hidden files, which are kept as loose edits.
        if has_new_rules {
            self.snapshot()?;
            self.move_omitted_out()?;
            self.switch_to(start)?;
        }
        Ok(())
    }

    /// Moves a worktree that has no task to `tip`, with its loose edits. It stays where it is if
    /// they conflict.
    pub fn follow(&mut self, tip: &Oid) -> Result<()> {
        if self.record.base.as_ref() == Some(tip) || self.record.holding.task.is_some() {
            return Ok(());
        }
        self.snapshot()?;
        let work = self.record.holding.work.clone();
        let tip_tree = self.repository.tree_of(tip)?;
        let tree = match self.merge_loose_edits(tip)? {
            Some(merge) if merge.conflicts.is_none() => merge.tree,
            None if work.is_none() => tip_tree.clone(),
            // The loose edits conflict with the tip, or cannot be carried over.
            _ => return Ok(()),
        };

        self.switch(&tree, tip, None)?;
        self.record.holding.work = work;
        self.record.holding.origin = Some(tip_tree);
        self.save()?;
        self.copy_private_files()
    }

    /// Takes the worktree off its task: ends the processes that the member has left running, saves
    /// the work, and leaves the task's branch. Later edits no longer count as work on that task.
    pub(super) fn release_task(&mut self) -> Result<()> {
        self.end_processes()?;
        self.archive_work()?;
        let goes_on = self
            .current_task()
            .is_some_and(|task| !task.state.is_finished());
        if goes_on {
            self.move_omitted_out()?;
        }
        self.detach_head()?;
        self.clear_task();
        self.save()
    }
}
