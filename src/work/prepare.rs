//! Puts a task into a worktree: the target's tip, merged with the work on the task so far.

use super::capture::WorktreeState;
use super::git::Merge;
use super::worktree::Worktree;
use crate::Result;
use crate::board::Task;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::store::teams::WorktreeContents;

/// What a worktree is to start from, for the work on a task or for its review.
struct StartingPoint {
    tip: Oid,
    /// The snapshot of earlier work on the task.
    earlier: Option<Oid>,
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
        if is_work {
            self.stage_side_files(task, &mut start)?;
        }

        // After a conflict the worktree may have side files, which the merged tree lacks.
        let tree = if start.conflicts.is_some() {
            self.capture()?.tree
        } else {
            start.tree.clone()
        };
        let state = WorktreeState {
            tree,
            head: start.tip,
        };
        let work_ref = task.work_ref(&self.repo.team.channel);
        if is_work && (start.earlier.is_some() || start.differs_from_tip) {
            // Save the merged work as a snapshot on top of the new tip. If the task's ref stayed on
            // the old tip, the next merge would find the same conflict again.
            self.commit_snapshot(&state, &work_ref)?;
        }

        self.record.holding = WorktreeContents {
            task: is_work.then_some(task.id),
            work: is_work.then_some(work_ref),
            saved: Some(state.to_record()),
            is_resumed: start.differs_from_tip,
            conflicts: start.conflicts.unwrap_or_default(),
            ..WorktreeContents::default()
        };
        self.save()?;
        Ok(start.tree)
    }

    fn starting_point(&self, task: &Task) -> Result<StartingPoint> {
        let git = &self.repository;
        let channel = &self.repo.team.channel;
        let is_work = task.state == TaskState::Working;
        let tip = self.repo.tip()?;
        let earlier = if is_work {
            git.resolve(&task.work_ref(channel))?
        } else {
            task.snapshot.clone()
        };

        let merge = match &earlier {
            Some(earlier) => Some(git.merge(&tip, earlier)?),
            // A member that takes a task itself may have begun on it already.
            None if is_self_taken(task) => self.merge_loose_edits(&tip)?,
            None => None,
        };
        let tip_tree = git.tree_of(&tip)?;
        let Merge { tree, conflicts } = merge.unwrap_or_else(|| Merge {
            tree: tip_tree.clone(),
            conflicts: None,
        });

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
        let index = self.switch_files(&start.tree)?;
        self.reset_head(index, &start.tip, start.branch.as_deref())
    }

    /// Like [`Self::switch_to`], but leaves nothing of the last task that git would add.
    fn switch_to_new_task(&mut self, start: &StartingPoint) -> Result<()> {
        self.move_nested_repos_out()?;
        self.switch_to(start)?;
        let tree = self.repository.tree_of(&start.tree)?;
        self.record.holding.saved = Some((tree, start.tip.clone()));

        // Any files that are left were written just now, or the last task's `.gitignore` hid them.
        let leftovers = self
            .git()?
            .run(&["ls-files", "--others", "--exclude-standard"])?;
        if !leftovers.is_empty() {
            self.snapshot()?;
            self.move_nested_repos_out()?;
            self.switch_to(start)?;
        }
        Ok(())
    }

    /// Writes and stages a side file for each conflict that has no marker, and adds those files
    /// to the conflicts of `start`.
    fn stage_side_files(&self, task: &Task, start: &mut StartingPoint) -> Result<()> {
        let (Some(conflicts), Some(earlier)) = (&mut start.conflicts, &start.earlier) else {
            return Ok(());
        };
        let side_files = self.write_side_files(task.id, earlier, conflicts)?;
        if side_files.is_empty() {
            return Ok(());
        }

        let mut arguments = vec!["update-index", "--add", "--"];
        arguments.extend(side_files.iter().map(String::as_str));
        self.git()?.run(&arguments)?;
        self.replace_local_git(
            &start.tip,
            start.branch.as_deref(),
            &self.files.index_path(),
        )?;
        conflicts.extend(side_files);
        Ok(())
    }

    /// Takes the worktree off its task: ends the processes that the member has left running, saves
    /// the work, and leaves the task's branch. Later edits no longer count as work on that task.
    pub(super) fn release_task(&mut self) -> Result<()> {
        self.end_processes()?;
        self.archive_work()?;
        self.detach_head()?;
        self.clear_task();
        self.save()
    }
}
