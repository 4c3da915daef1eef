//! The jobs that desk runs on a member's worktree. Each saves what is there before it changes
//! anything.

use super::prepare::is_self_taken;
use super::shell::Hosts;
use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use super::{candidate, clashes, git};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::Handle;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::store::approvals::Approval;
use crate::store::teams::WorktreeContents;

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
    let tree = worktree.check_out_task(task)?;

    if let Some(failed) = worktree.set_up(&tree, Hosts::Known, is_wanted)? {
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

/// Takes the last snapshot of a finished task, and records that this is the one to land.
pub fn pin(repo: &TeamRepo, task: &Task) -> Result<()> {
    let channel = &repo.team.channel;
    for name in worktrees_holding(repo, task)? {
        let Some(mut worktree) = Worktree::find(repo, &name)? else {
            // The work since the last snapshot is lost, and that older snapshot must not land as if
            // it were finished. If the whole repository is gone, `tip` fails with that error
            // instead.
            repo.tip()?;
            let why = "Its worktree was gone before its work was kept. It is made again, from the last snapshot.";
            return repo.record(task, LandingOutcome::Returned(why.into()));
        };
        if worktree.holds(task) {
            worktree.snapshot()?;
        }
        if let Some(fault) = find_omitted_files(&worktree) {
            return repo.record(task, LandingOutcome::Faulty(fault));
        }
    }

    let Some(snapshot) = repo.git.resolve(&task.work_ref(channel))? else {
        let fault = candidate::empty_diff_message(repo, task);
        return repo.record(task, LandingOutcome::Faulty(fault));
    };
    // If a person has approved this claim of the task, the approval now covers this snapshot.
    if let Some(claim) = &task.taken
        && repo.home.approval(channel, task)? == Some(Approval::Claim(claim.clone()))
    {
        repo.home
            .save_approval(channel, task, &Approval::Snapshot(snapshot.clone()))?;
    }
    repo.record(task, LandingOutcome::Pinned(snapshot))
}

/// Describes the files that the last snapshot had to leave out, if there were any.
fn find_omitted_files(worktree: &Worktree<'_>) -> Option<String> {
    if !worktree.nested_repos.is_empty() {
        return Some(format!(
            "{} is a git repository of its own, whose files would not land. Remove it or its `.git`, and use done again.",
            git::list(&worktree.nested_repos)
        ));
    }
    if !worktree.exposed_copies.is_empty() {
        return Some(candidate::private_files_message(&worktree.exposed_copies));
    }
    None
}

/// Moves a worktree that has no task to the target's tip, with its loose edits. It stays where it
/// is if they conflict.
pub fn follow(repo: &TeamRepo, member: &Handle) -> Result<()> {
    let worktree = Worktree::find(repo, member.as_str())?;
    let tip = repo.tip()?;
    let Some(mut worktree) = worktree else {
        return Ok(());
    };
    if let Some((_, head)) = &worktree.record.holding.saved
        && *head == tip
    {
        return Ok(());
    }

    worktree.snapshot()?;
    let WorktreeContents { task, work, .. } = worktree.record.holding.clone();
    let tip_tree = repo.git.tree_of(&tip)?;
    let tree = match worktree.merge_loose_edits(&tip)? {
        Some(merge) if merge.conflicts.is_none() => merge.tree,
        None if work.is_none() && task.is_none() => tip_tree.clone(),
        // The loose edits conflict with the tip, or the worktree has work that cannot be carried
        // over.
        _ => return Ok(()),
    };

    let index = worktree.switch_files(&tree)?;
    worktree.reset_head(index, &tip, None)?;
    worktree.record.holding = WorktreeContents {
        work,
        origin: Some(tip_tree),
        saved: Some((tree, tip)),
        ..WorktreeContents::default()
    };
    worktree.save()
}
