//! Records on the board what the landing queue has found out about a task.

use super::base::merge;
use super::faults::Proposed;
use super::team_repo::TeamRepo;
use super::team_tasks;
use crate::Result;
use crate::board::{HoldCause, LandingOutcome, Task, TaskHold};
use crate::landing::TaskNews;
use crate::protocol::inbox::InboxKind;
use crate::protocol::team::Oid;
use crate::store::Ledger;
use crate::store::ledger::{Alert, TaskSeed};

/// `task` is as it was when the queue last looked.
pub fn record(repo: &TeamRepo, ledger: &Ledger, task: &Task, news: TaskNews) -> Result<()> {
    let target = &repo.team.file.target;
    let outcome = match news {
        TaskNews::Landed(commit) => return record_landing(repo, ledger, task, &commit),
        TaskNews::Passed { reviewer, report } => {
            LandingOutcome::Referred(reviewer, format!("The check {report}"))
        }
        TaskNews::Red(failure) => {
            ledger.change_team_task(&repo.team.channel, task.id, |record| record.was_red = true)?;
            let report = failure.report;
            LandingOutcome::Faulty(format!(
                "The check fails on its merge with {target}. {report}"
            ))
        }
        TaskNews::Refused(failure) => {
            let note = format!(
                "The check fails on its merge with {target}. {}",
                failure.report
            );
            repo.record(task, LandingOutcome::Noted(note))?;
            // Tasks with one cause have one text, and so one item in the inbox.
            let why = format!(
                "the check fails because {}",
                failure.refusal.unwrap_or_default()
            );
            LandingOutcome::Held(TaskHold::workspace(why))
        }
        TaskNews::Flaked(failure) => LandingOutcome::Noted(format!(
            "The check is flaky: it has failed once with {}, which has since passed. {}",
            task.id, failure.report
        )),
        TaskNews::TargetIsRed(failure) => LandingOutcome::Held(TaskHold {
            cause: HoldCause::RedTarget,
            why: format!(
                "the check fails on the target itself, and with this task too. \
                 Mend {target} or the check, or add a task that does. {}",
                failure.report
            ),
        }),
        TaskNews::Held(why) => LandingOutcome::Held(TaskHold::workspace(why)),
        TaskNews::HoldEnded => LandingOutcome::HoldEnded,
    };
    repo.record(task, outcome)
}

fn record_landing(repo: &TeamRepo, ledger: &Ledger, task: &Task, commit: &Oid) -> Result<()> {
    // Whoever sees the task as done must find its notice in the inbox.
    if let Some(remarks) = remarks_on(repo, commit)? {
        let id = task.id;
        ledger.alert(&Alert {
            id: task.thread.clone(),
            kind: InboxKind::Landing,
            channel: Some(repo.team.channel.clone()),
            session: None,
            text: format!("{id} has landed as {}, and it {remarks}", commit.short()),
        })?;
    }
    let record = team_tasks::record_of(ledger, &repo.team.channel, task)?;
    if let Some(TaskSeed::Merge(incoming)) = record.and_then(|record| record.seed) {
        merge::note_landed(repo, &incoming)?;
    }
    repo.change(|transaction| {
        ledger.finish_team_task(&repo.team.channel, task.id)?;
        ledger.sync()?;
        transaction.record(task, LandingOutcome::Landed(commit.clone()))
    })
}

fn remarks_on(repo: &TeamRepo, commit: &Oid) -> Result<Option<String>> {
    let parents = repo.git.objects()?.commit(commit)?.parents;
    let Some((parent, merged)) = parents.split_first() else {
        return Ok(None);
    };
    Proposed::new(repo, parent, commit, merged)?.remarks()
}
