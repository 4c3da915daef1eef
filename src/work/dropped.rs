//! Notices landed commits that someone has taken off the target, keeps them, and says so.
//!
//! They do not land again by themselves, since the user may have removed them on purpose.

use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::fs::ids;
use crate::landing::message;
use crate::protocol::inbox::InboxKind;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::store::Ledger;
use crate::store::ledger::Alert;

/// `last_landed` is the newest commit that the queue has put on the target. Returns what the inbox
/// has been told, if anything.
pub fn report(repo: &TeamRepo, ledger: &Ledger, last_landed: &Oid) -> Result<Option<String>> {
    let git = &repo.git;
    let channel = &repo.team.channel;
    let target = &repo.team.file.target;
    let tip = repo.tip()?;
    let is_in_repository = git.objects()?.has(last_landed)?;
    let is_on_target = is_in_repository && git.is_ancestor(last_landed, &tip)?;
    if is_on_target || ledger.has_reported_loss(last_landed)? {
        return Ok(None);
    }

    let mut tasks = Vec::new();
    let mut whereabouts = "The repository no longer has it.".to_owned();
    if is_in_repository {
        let keeper = format!("refs/desk/{channel}/dropped/{}", last_landed.short());
        repo.set_own_ref(&keeper, last_landed)?;
        whereabouts = format!("It is kept at `{keeper}`.");
        tasks = landed_between(repo, &tip, last_landed)?;
    }
    for task in &tasks {
        let note = format!(
            "The commit of {} is no longer on {target}. {whereabouts}",
            task.id
        );
        repo.record(task, LandingOutcome::Noted(note))?;
        question_dependents(repo, task)?;
    }

    let ids: Vec<TaskId> = tasks.iter().map(|task| task.id).collect();
    let whose = if ids.is_empty() {
        String::new()
    } else {
        format!(" of {}", TaskId::list(&ids))
    };
    let text = format!(
        "{target} no longer has {}, with the landed work{whose}. {whereabouts}",
        last_landed.short()
    );
    let alert = Alert {
        id: ids::message_id()?,
        kind: InboxKind::Landing,
        channel: Some(channel.clone()),
        session: None,
        text: text.clone(),
    };
    ledger.report_loss(last_landed, &alert)?;
    Ok(Some(text))
}

/// The tasks whose commits `last_landed` has and `tip` lacks, oldest first.
fn landed_between(repo: &TeamRepo, tip: &Oid, last_landed: &Oid) -> Result<Vec<Task>> {
    let board = repo.board()?;
    let objects = repo.git.objects()?;
    let range = format!("{tip}..{last_landed}");
    let mut tasks = Vec::new();
    for commit in repo.git.text(&["rev-list", "--reverse", &range])?.lines() {
        let commit: Oid = commit.parse()?;
        if let Some(id) = message::task_in(&objects.commit(&commit)?.message, &repo.team.channel)
            && let Ok(task) = board.task(id)
            && task.commit == Some(commit)
        {
            tasks.push(task);
        }
    }
    Ok(tasks)
}

/// Keeps the tasks that come after a dropped one from starting without its work.
fn question_dependents(repo: &TeamRepo, dropped: &Task) -> Result<()> {
    let question = format!(
        "It comes after {}, whose commit is no longer on {}. Reply if it is to start all the same.",
        dropped.id, repo.team.file.target
    );
    repo.change(|transaction| {
        for id in &dropped.dependents {
            let task = transaction.board.task(*id)?;
            if task.state == TaskState::Open {
                transaction.record(&task, LandingOutcome::Questioned(question.clone()))?;
            }
        }
        Ok(())
    })
}
