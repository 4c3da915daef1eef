//! What a team's file means for its board.

use std::num::NonZeroUsize;

use super::task::Task;
use crate::protocol::Handle;
use crate::protocol::team::Branch;

#[derive(Clone, Debug)]
pub struct LandingPolicy {
    pub target: Branch,
    pub reviewer: Option<Handle>,
    /// The members that work in a worktree.
    pub agents: Vec<Handle>,
    /// This is false after `desk down`. No task is handed out or landed then.
    pub is_up: bool,
    /// How many members may be in a turn at once.
    pub max_working: Option<NonZeroUsize>,
}

impl LandingPolicy {
    /// Who is to review a task that `holder` has finished. No task escapes the team's review.
    pub(super) fn reviewer_of(&self, task: &Task, holder: &Handle) -> Option<Handle> {
        let of_task = task.reviewer_other_than(holder);
        let of_team = self.team_reviewer(holder);

        // If an agent's choice of reviewer came first, it could steer its work past the team's
        // reviewer. So the task's own reviewer wins only if a person has chosen it, and even
        // then it does not replace a human reviewer.
        let is_team_reviewer_human = of_team.as_ref().is_some_and(Handle::is_human);
        if task.is_review_by_person && !is_team_reviewer_human {
            of_task.or(of_team)
        } else {
            of_team.or(of_task)
        }
    }

    /// If the team's reviewer is an agent and has done the work itself, a person reviews that.
    fn team_reviewer(&self, holder: &Handle) -> Option<Handle> {
        let reviewer = self.reviewer.as_ref()?;
        if reviewer != holder {
            return Some(reviewer.clone());
        }
        if holder.is_human() {
            return None;
        }
        Some(Handle::human())
    }
}
