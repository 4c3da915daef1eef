//! Runs one job on a team's repository in the background.

use super::serial_worker::SerialWorker;
use crate::board::{LandingOutcome, Task, TaskHold};
use crate::protocol::Conversation;
use crate::server::mailbox::Mailbox;
use crate::store::Change;
use crate::work::TeamRepo;
use crate::{Error, Result};

/// Starts a job. If it keeps failing, that is reported, and the tasks in `blocked` are put on hold.
pub fn start_job(
    worker: &SerialWorker,
    repo: &TeamRepo,
    mailbox: &Mailbox,
    blocked: Vec<Task>,
    job: impl FnOnce(&TeamRepo) -> Result<()> + Send + 'static,
) -> Result<()> {
    let job_repo = repo.clone();
    let repo = repo.clone();
    let mailbox = mailbox.clone();
    let change = Change::Conversation(Conversation::root(&repo.team.channel));
    worker.start(
        move || job(&job_repo),
        move |error| report_and_hold(&repo, &blocked, error),
        move || mailbox.changed(change),
    )
}

fn report_and_hold(repo: &TeamRepo, tasks: &[Task], error: &Error) {
    repo.home.report(error);
    for task in tasks {
        let hold = LandingOutcome::Held(TaskHold::workspace(error.one_line()));
        repo.home.or_report(repo.record(task, hold));
    }
}
