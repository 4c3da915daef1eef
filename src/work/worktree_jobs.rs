//! The jobs that desk runs on a member's worktree. Each saves what is there before it changes
//! anything.

use std::path::Path;

use super::change::TaskChange;
use super::faults::Proposed;
use super::lane_preparation::LanePreparation;
use super::prepare::is_self_taken;
use super::screen::Objections;
use super::shell::ShellOutcome;
use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use super::{clashes, faults, screen, seed, team_tasks};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::landing::screen::Objection;
use crate::prompts::ROLLED_BACK;
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::store::Ledger;
use crate::store::ledger::TeamTask;
use crate::store::teams::WorktreeContents;

/// With less room than this, a failure is put down to the disk, and not to the worktree.
const MIN_FREE_BYTES: u64 = 64 * 1024 * 1024;

/// Whether a member's worktree is ready for its work on a task, or for its review of it.
pub fn is_ready(repo: &TeamRepo, member: &Handle, task: &Task) -> bool {
    contents_of(repo, member).is_some_and(|holding| holding.purpose == task.purpose())
}

/// Whether the edits in a member's worktree count as work on this task.
pub fn holds(repo: &TeamRepo, member: &Handle, task: &Task) -> bool {
    let work_ref = task.work_ref(&repo.team.channel);
    contents_of(repo, member).is_some_and(|holding| holding.work == Some(work_ref))
}

/// What a member's worktree holds, or `None` if it or the repository is gone. This takes no lock.
fn contents_of(repo: &TeamRepo, member: &Handle) -> Option<WorktreeContents> {
    let name = member.as_str();
    let record = repo.home.worktree(&repo.team.channel, name).ok()??;
    let is_whole = Worktree::is_whole(&record, &repo.team.worktree(name));
    (is_whole && repo.team.repository.is_dir()).then_some(record.holding)
}

/// Names the worktrees whose edits are work on this task. This takes no lock, so a caller must
/// check again once it has one.
fn worktrees_holding(repo: &TeamRepo, task: &Task) -> Result<Vec<String>> {
    let channel = &repo.team.channel;
    let work_ref = task.work_ref(channel);
    let mut names = Vec::new();
    for name in repo.home.worktree_names(channel)? {
        if let Ok(Some(record)) = repo.home.worktree(channel, &name)
            && record.holding.work.as_ref() == Some(&work_ref)
        {
            names.push(name);
        }
    }
    Ok(names)
}

/// The members that have a worktree.
pub fn members(repo: &TeamRepo) -> Result<Vec<Handle>> {
    let names = repo.home.worktree_names(&repo.team.channel)?;
    Ok(names
        .iter()
        // The names of desk's scratch worktrees start with an underscore.
        .filter(|name| !name.starts_with('_'))
        .filter_map(|name| name.parse().ok())
        .collect())
}

/// Makes a member's worktree ready for a task: checks the task out, and runs the set-up.
pub fn prepare(
    repo: &TeamRepo,
    member: &Handle,
    task: &Task,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    // With no server, the member's last task may have yet to get its snapshot.
    for finished in repo.board()?.tasks(|state| state == TaskState::Landing)? {
        if finished.is_held_by(member) && finished.snapshot.is_none() {
            pin(repo, &finished, CheckTiming::Unknown)?;
        }
    }
    if task.state == TaskState::Working {
        release_from_others(repo, member, task)?;
    }

    let mut worktree = Worktree::open(repo, member.as_str(), &repo.tip()?)?;
    // `purpose` names one claim or one review, so a match means that this job is done already.
    if worktree.record.holding.purpose == task.purpose() {
        return Ok(());
    }
    // The task may have changed during the wait for the lock.
    if !repo.board()?.task(task.id)?.is_unchanged_from(task) {
        return Ok(());
    }
    // A member that took the task itself is waiting for this job in `desk tasks take`. Ending its
    // processes would end that command too.
    if !is_self_taken(task) {
        worktree.end_processes()?;
    }
    if let Some(record) = team_tasks::ensure_record(repo, task)? {
        seed::plant(repo, task, &record)?;
    }
    let tree = worktree.check_out_task(task)?;
    if worktree.record.lost_task.take() == Some(task.id) {
        repo.record(task, LandingOutcome::Noted(ROLLED_BACK.into()))?;
        worktree.record.holding.is_rolled_back = true;
        worktree.record.holding.is_loss_untold = is_self_taken(task);
    }

    if let Some(failed) = worktree.set_up(&tree, is_wanted)? {
        // desk itself has cut the set-up short, so the worktree is not ready.
        if failed.ending == ShellOutcome::Unwanted {
            return Ok(());
        }
        let report = failed.report();
        let note = format!("The set-up has failed in the worktree of `{member}`. {report}");
        repo.record(task, LandingOutcome::Noted(note))?;
        worktree.record.holding.setup_failure = Some(report);
    }
    worktree.record.holding.purpose = task.purpose();
    worktree.save()?;

    if task.hold.is_some() {
        repo.record(task, LandingOutcome::HoldEnded)?;
    }
    Ok(())
}

/// Saves the work that other members have done on a task, so that `member` can go on from there.
fn release_from_others(repo: &TeamRepo, member: &Handle, task: &Task) -> Result<()> {
    for name in worktrees_holding(repo, task)? {
        if name != member.as_str()
            && let Some(mut worktree) = Worktree::find(repo, &name)?
            && worktree.holds(task)
        {
            worktree.release_task()?;
        }
    }
    Ok(())
}

/// Takes a snapshot, and warns of any conflict that the new edits have.
pub fn save(repo: &TeamRepo, member: &Handle) -> Result<()> {
    let Some(mut worktree) = Worktree::find(repo, member.as_str())? else {
        return Ok(());
    };
    let Some(snapshot) = worktree.snapshot()? else {
        return Ok(());
    };
    let Some(id) = worktree.record.holding.task else {
        return Ok(());
    };

    // The trial merges do not need the lock.
    drop(worktree);
    clashes::detect(repo, id, &snapshot)
}

/// Saves the work on a task that a member no longer holds, and takes its worktree off that task.
pub fn retire(repo: &TeamRepo, member: &Handle, id: TaskId) -> Result<()> {
    if let Some(mut worktree) = Worktree::find(repo, member.as_str())?
        && worktree.record.holding.task == Some(id)
    {
        worktree.release_task()?;
    }
    Ok(())
}

/// Whether a snapshot is to be checked as soon as it is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckTiming {
    Imminent,
    Unknown,
}

/// Takes the last snapshot of a finished task, and records that this is the one to land.
pub fn pin(repo: &TeamRepo, task: &Task, check_timing: CheckTiming) -> Result<()> {
    let channel = &repo.team.channel;
    let ledger = repo.ledger()?;
    let record = team_tasks::record_of(&ledger, channel, task)?;
    let Some(record) = record.filter(|record| team_tasks::hand_in_of(record, task).is_some())
    else {
        return team_tasks::return_unvouched(repo, task);
    };

    seed::plant(repo, task, &record)?;
    for name in worktrees_holding(repo, task)? {
        let Some(omitted) = take_last_snapshot(repo, &name, task, &record, check_timing)? else {
            // An older snapshot must not land as if it were the finished work. If the whole
            // repository is gone, `tip` fails with that error instead.
            repo.tip()?;
            return repo.record(task, LandingOutcome::Returned(ROLLED_BACK.into()));
        };
        if !omitted.is_empty() {
            return return_for_omitted(repo, &ledger, task, &omitted);
        }
    }

    let Some(snapshot) = repo.git.resolve(&task.work_ref(channel))? else {
        let fault = faults::empty_diff_message(repo, task);
        return repo.record(task, LandingOutcome::Faulty(fault));
    };
    let needs_person = record.was_red && note_weakening(repo, task, &record, &snapshot)?;
    team_tasks::change_hand_in(repo, &ledger, task, |hand_in| {
        hand_in.snapshot = Some(snapshot.clone());
        if needs_person && !hand_in.has_persons_approval {
            hand_in.reviewer = Some(Handle::human());
        }
    })?;
    repo.record(task, LandingOutcome::Pinned(snapshot))
}

/// Returns what the snapshot has left out, or `None` if the worktree has been lost.
fn take_last_snapshot(
    repo: &TeamRepo,
    name: &str,
    task: &Task,
    record: &TeamTask,
    check_timing: CheckTiming,
) -> Result<Option<Objections>> {
    let Some(mut worktree) = Worktree::find(repo, name)? else {
        return Ok(None);
    };
    if worktree.record.holding.is_loss_untold {
        return Ok(None);
    }
    if worktree.holds(task) {
        worktree.is_insisting = record.was_questioned;
        if check_timing == CheckTiming::Imminent {
            worktree.lane_preparation = LanePreparation::Wanted;
        }
        worktree.snapshot()?;
    }
    Ok(Some(worktree.omitted))
}

/// Sends a task back, since its snapshot lacks some of its files.
fn return_for_omitted(
    repo: &TeamRepo,
    ledger: &Ledger,
    task: &Task,
    omitted: &Objections,
) -> Result<()> {
    if let Some(faults) = screen::explain(omitted, |objection| !objection.can_be_waived()) {
        let why = format!("{faults} Then use done again.");
        return repo.record(task, LandingOutcome::Faulty(why));
    }
    let doubts = screen::explain(omitted, Objection::can_be_waived).unwrap_or_default();
    let why = format!(
        "{doubts} Remove that or have git ignore it, and use done again. If it is meant to land, leave it and use done, and a person decides."
    );
    repo.record(task, LandingOutcome::Returned(why))?;
    let channel = &repo.team.channel;
    ledger.change_team_task(channel, task.id, |record| record.was_questioned = true)
}

/// For a task that has failed the check before. Returns whether its change now makes the check
/// easier to pass, and if so, says that in its thread.
fn note_weakening(repo: &TeamRepo, task: &Task, record: &TeamTask, snapshot: &Oid) -> Result<bool> {
    let base = TaskChange::of(repo, snapshot)?.base;
    let merged = Vec::from_iter(record.merged_commit().cloned());
    let Some(weakening) = Proposed::new(repo, &base, snapshot, &merged)?.weakening()? else {
        return Ok(false);
    };
    let note = format!(
        "{} has failed the check before, and now it {weakening}. So it needs a person's approval.",
        task.id
    );
    repo.record(task, LandingOutcome::Noted(note))?;
    Ok(true)
}

/// Moves a worktree that has no task to the target's tip.
pub fn follow(repo: &TeamRepo, member: &Handle) -> Result<()> {
    match Worktree::find(repo, member.as_str())? {
        Some(mut worktree) => worktree.follow(&repo.tip()?),
        None => Ok(()),
    }
}

/// Sets a member's worktree aside and makes it anew, if desk has failed to change its files.
pub fn replace_if_unwritable(repo: &TeamRepo, member: &Handle) -> Result<()> {
    if !is_disk_full(repo)?
        && let Some(mut worktree) = Worktree::find(repo, member.as_str())?
        && worktree.record.switch.is_some()
        && worktree.snapshot().is_ok()
    {
        // The snapshot has all the work, so none is lost.
        worktree.clear_task();
        worktree.replace()?;
    }
    Ok(())
}

/// Sets aside each worktree that `task` is waiting for and that desk cannot save, and makes it anew.
/// Those are its member's, and that of any earlier holder.
pub fn replace_unreadable(repo: &TeamRepo, member: &Handle, task: &Task) -> Result<()> {
    if is_disk_full(repo)? {
        return Ok(());
    }
    let mut names = worktrees_holding(repo, task)?;
    names.push(member.to_string());
    for name in names {
        let Some(mut worktree) = Worktree::find(repo, &name)? else {
            continue;
        };
        let Err(error) = worktree.capture() else {
            continue;
        };
        // If the repository itself is gone, a new worktree would not help.
        repo.tip()?;

        // This comes first, so that no crash can leave the older snapshot to land in silence.
        if task.state == TaskState::Landing {
            let why = format!("desk cannot save its worktree: {}.", error.message);
            repo.record(task, LandingOutcome::Faulty(why))?;
        } else if name != member.as_str() {
            repo.record(task, LandingOutcome::Noted(ROLLED_BACK.into()))?;
        }
        worktree.replace()?;
    }
    Ok(())
}

fn is_disk_full(repo: &TeamRepo) -> Result<bool> {
    Ok(is_nearly_full(&repo.team.root) || is_nearly_full(&repo.sandbox()?.git_dir))
}

fn is_nearly_full(folder: &Path) -> bool {
    rustix::fs::statvfs(folder)
        .is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES)
}
