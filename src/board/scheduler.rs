//! What the server does for a board: it follows up on turns, hands out tasks and reports results.
//!
//! Each decision follows from how things stand, and from no memory of how they got there. So a
//! crash loses none, and each host of a fleet decides for its own members.

use super::eligibility::{AvailabilityProbe, Eligibility};
use super::event::TaskEvent;
use super::task::Task;
use super::transaction::BoardTransaction;
use super::turns::{self, TurnProbe};
use crate::Result;
use crate::member_status::Availability;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Handle, Member};

/// Call [`reconcile::run`](super::reconcile::run) first.
pub fn run(transaction: &mut BoardTransaction<'_>, probe: &dyn TurnProbe) -> Result<()> {
    turns::follow_up(transaction, probe)?;
    leave_broken_worktrees(transaction, probe)?;
    for hand_out in plan_hand_outs(transaction, probe)? {
        transaction.hand(hand_out.task, &hand_out.member, hand_out.claim)?;
    }
    report_results(transaction, probe)
}

/// Takes each task that is held by a broken worktree, and hands it to a member that is free.
fn leave_broken_worktrees(
    transaction: &mut BoardTransaction<'_>,
    probe: &dyn AvailabilityProbe,
) -> Result<()> {
    for task in transaction.board.working()? {
        let Some(holder) = transaction.holder_of(&task) else {
            continue;
        };
        if task.hold.is_none() || !probe.has_broken_worktree(holder) {
            continue;
        }
        let rules = Eligibility::new(transaction.board, transaction.channel)?;
        let successor = transaction.channel.members.iter().find(|member| {
            !probe.has_broken_worktree(member)
                && rules.is_candidate(&task, member).is_ok()
                && rules.is_free(member, probe).is_ok()
        });
        if let Some(successor) = successor {
            let why = format!("The worktree of @{} cannot be made ready.", holder.handle);
            transaction.release(task.id, None, why)?;
            transaction.hand(task.id, &successor.handle, task.claim + 1)?;
        }
    }
    Ok(())
}

struct HandOut {
    task: TaskId,
    member: Handle,
    claim: u32,
}

/// Pairs ready tasks with free members, the most urgent task first.
fn plan_hand_outs(
    transaction: &BoardTransaction<'_>,
    probe: &dyn AvailabilityProbe,
) -> Result<Vec<HandOut>> {
    let board = &*transaction.board;
    let ready = board.ready();
    if ready.is_empty() {
        return Ok(Vec::new());
    }

    let mut rules = Eligibility::new(board, transaction.channel)?;
    let mut free = Vec::new();
    for member in &transaction.channel.members {
        if member.is_wakeable() && rules.is_free(member, probe).is_ok() {
            free.push(member);
        }
    }

    let mut hand_outs = Vec::new();
    for id in ready {
        // A board may have thousands of ready tasks, so one is read only if it may find a member.
        let may_find_member = free
            .iter()
            .any(|member| board.is_reserved(id) || rules.is_worker(member));
        if !may_find_member {
            continue;
        }
        let task = board.task(id)?;
        let Some(member) = choose_member(&rules, &task, &free, probe) else {
            continue;
        };
        hand_outs.push(HandOut {
            task: id,
            member: member.handle.clone(),
            claim: task.claim + 1,
        });
        free.retain(|other| other.handle != member.handle);
        rules.assume_handed(task, member);
    }
    Ok(hand_outs)
}

/// The first eligible member. One whose attempt at the task has just failed, or whose worktree is
/// broken, is the last resort.
fn choose_member<'a>(
    rules: &Eligibility<'_>,
    task: &Task,
    free: &[&'a Member],
    probe: &dyn AvailabilityProbe,
) -> Option<&'a Member> {
    let mut last_resort = None;
    for &member in free {
        if rules.to_be_handed(task, member, probe).is_err() {
            continue;
        }
        if task.failed_by.as_ref() != Some(&member.handle) && !probe.has_broken_worktree(member) {
            return Some(member);
        }
        last_resort = Some(member);
    }
    last_resort
}

/// Tells each agent whose tasks are all finished. An agent that is still in its turn may add more
/// tasks, so it is told only once it is idle.
fn report_results(
    transaction: &mut BoardTransaction<'_>,
    probe: &dyn AvailabilityProbe,
) -> Result<()> {
    let unreported: Vec<(Handle, Vec<TaskId>)> = transaction
        .board
        .unreported()
        .map(|(author, tasks)| (author.clone(), tasks.to_vec()))
        .collect();

    for (author, tasks) in unreported {
        if let Some(member) = transaction.channel.member(&author)
            && member.is_wakeable()
            && probe.availability(member) == Availability::Idle
            && let Some(&last) = tasks.last()
        {
            let event = TaskEvent::Reported {
                author: author.clone(),
                count: tasks.len(),
            };
            transaction.push(last, None, event, &[author])?;
        }
    }
    Ok(())
}
