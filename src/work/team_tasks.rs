//! Keeps the ledger's records of a team's tasks, and holds the board to them.
//!
//! A record is written before the board's commit that it vouches for, and while the channel is
//! locked. So whoever reads the board first and the ledger second never sees a true commit as forged.

use super::team_repo::TeamRepo;
use crate::board::{Board, BoardTransaction, LandingOutcome, Task};
use crate::landing::Submission;
use crate::protocol::team::task::TaskState;
use crate::protocol::{ChannelName, Handle};
use crate::store::approvals::Approval;
use crate::store::ledger::{HandIn, TeamTask};
use crate::store::{Home, Ledger};
use crate::{Error, Result};

pub fn new_record(task: &Task) -> TeamTask {
    TeamTask {
        id: task.id,
        thread: task.thread.clone(),
        no_code: task.spec.no_code,
        review: task.spec.review.clone(),
        requester: None,
        was_red: false,
        was_questioned: false,
        hand_in: None,
        omitted: Vec::new(),
        seed: None,
    }
}

/// The record of a task's work as its holder has just handed it in.
pub fn new_hand_in(task: &Task) -> Option<HandIn> {
    Some(HandIn {
        claim: task.taken.clone()?,
        holder: task.holder.clone()?,
        snapshot: task.snapshot.clone(),
        reviewer: task.reviewer.clone(),
        has_persons_approval: false,
        has_passed_hooks: false,
        reworded: None,
    })
}

pub fn record_of(ledger: &Ledger, channel: &ChannelName, task: &Task) -> Result<Option<TeamTask>> {
    let record = ledger.team_task(channel, task.id)?;
    Ok(record.filter(|record| record.thread == task.thread))
}

/// The record of the work that the board shows as handed in, if desk has been handed that work.
pub fn hand_in_of<'a>(record: &'a TeamTask, task: &Task) -> Option<&'a HandIn> {
    let hand_in = record.hand_in.as_ref()?;
    let is_handed_in = matches!(task.state, TaskState::Landing | TaskState::Review);
    let is_same_claim = task.taken.as_ref() == Some(&hand_in.claim);
    let is_same_work = task.snapshot.is_none() || task.snapshot == hand_in.snapshot;
    (is_handed_in && is_same_claim && is_same_work).then_some(hand_in)
}

/// Like [`record_of`] and [`hand_in_of`], for a task that is known to be handed in.
pub(super) fn require_hand_in(
    repo: &TeamRepo,
    ledger: &Ledger,
    task: &Task,
) -> Result<(TeamTask, HandIn)> {
    if let Some(record) = record_of(ledger, &repo.team.channel, task)?
        && let Some(hand_in) = hand_in_of(&record, task).cloned()
    {
        return Ok((record, hand_in));
    }
    Err(Error::failed(format!("{} is no longer handed in", task.id)))
}

pub(super) fn change_hand_in(
    repo: &TeamRepo,
    ledger: &Ledger,
    task: &Task,
    change: impl FnOnce(&mut HandIn),
) -> Result<()> {
    ledger.change_team_task(&repo.team.channel, task.id, |record| {
        if let Some(hand_in) = &mut record.hand_in
            && task.taken.as_ref() == Some(&hand_in.claim)
        {
            change(hand_in);
        }
    })
}

/// Gives a record to a task whose author could write only `channels/`. Returns the record that the
/// task has had already, if any.
pub(super) fn ensure_record(repo: &TeamRepo, task: &Task) -> Result<Option<TeamTask>> {
    let ledger = repo.ledger()?;
    let channel = &repo.team.channel;
    if let Some(record) = record_of(&ledger, channel, task)? {
        return Ok(Some(record));
    }
    repo.change(|transaction| {
        let task = transaction.board.task(task.id)?;
        if !task.state.is_finished() && record_of(&ledger, channel, &task)?.is_none() {
            ledger.save_team_task(channel, &new_record(&task))?;
        }
        Ok(None)
    })
}

/// Gives records to the tasks that a team had before the ledger knew of it. This happens once, and
/// takes the board's word for what is handed in, but not for any approval.
pub fn adopt(home: &Home, ledger: &Ledger, channel: &ChannelName, board: &Board) -> Result<()> {
    if ledger.has_adopted_tasks(channel)? {
        return Ok(());
    }
    ledger.transaction(|| {
        if !ledger.mark_tasks_adopted(channel)? {
            return Ok(());
        }
        for task in board.tasks(|state| !state.is_finished())? {
            let mut record = new_record(&task);
            record.hand_in = adopted_hand_in(home, channel, &task)?;
            ledger.save_team_task(channel, &record)?;
        }
        Ok(())
    })
}

fn adopted_hand_in(home: &Home, channel: &ChannelName, task: &Task) -> Result<Option<HandIn>> {
    let has_code_to_land = task.state == TaskState::Landing || task.snapshot.is_some();
    if !has_code_to_land {
        return Ok(None);
    }
    let Some(mut hand_in) = new_hand_in(task) else {
        return Ok(None);
    };
    hand_in.has_persons_approval = match home.approval(channel, task)? {
        Some(Approval::Claim(claim)) => claim == hand_in.claim,
        Some(Approval::Snapshot(snapshot)) => Some(snapshot) == task.snapshot,
        None => false,
    };
    if hand_in.has_persons_approval {
        hand_in.reviewer.take_if(|reviewer| reviewer.is_human());
    }
    Ok(Some(hand_in))
}

/// Opens each task again that only a line in the board's log has finished.
pub fn revoke_forged_finishes(
    ledger: &Ledger,
    transaction: &mut BoardTransaction<'_>,
) -> Result<()> {
    let channel = &transaction.channel.name;
    for id in ledger.team_task_ids(channel)? {
        let state = transaction.board.state(id);
        if state.is_some_and(TaskState::is_finished)
            && record_of(ledger, channel, &transaction.board.task(id)?)?.is_some()
        {
            transaction.revoke_finish(id)?;
        }
    }
    Ok(())
}

/// The tasks that the board shows in the landing queue, in their order.
pub fn in_queue(board: &Board) -> Result<Vec<Task>> {
    let mut tasks = board.tasks(|state| state == TaskState::Landing)?;
    tasks.retain(|task| task.snapshot.is_some());
    tasks.sort_by_key(|task| task.since);
    Ok(tasks)
}

/// Lists the work that is to land or is in review, each with its task. Sends back any that the
/// ledger does not vouch for.
pub fn waiting(repo: &TeamRepo, ledger: &Ledger) -> Result<Vec<(Task, Submission)>> {
    let board = repo.board()?;
    let mut tasks = in_queue(&board)?;
    tasks.extend(board.tasks(|state| state == TaskState::Review)?);
    let is_reviewed_by_person = repo.team.file.review.as_ref().is_some_and(Handle::is_human);

    let mut waiting = Vec::new();
    for task in tasks {
        let Some(snapshot) = task.snapshot.clone() else {
            continue;
        };
        let record = record_of(ledger, &repo.team.channel, &task)?;
        let Some(hand_in) = record.as_ref().and_then(|record| hand_in_of(record, &task)) else {
            return_unvouched(repo, &task)?;
            continue;
        };
        let mut reviewer = hand_in.reviewer.clone();
        if is_reviewed_by_person && !hand_in.has_persons_approval {
            reviewer = Some(Handle::human());
        }
        let submission = Submission {
            task: task.id.into(),
            claim: Some(hand_in.claim.clone()),
            snapshot,
            reviewer,
            is_in_review: task.state == TaskState::Review,
            is_held: task.hold.is_some(),
        };
        waiting.push((task, submission));
    }
    Ok(waiting)
}

pub(super) fn return_unvouched(repo: &TeamRepo, task: &Task) -> Result<()> {
    let why = "The board's log says that it is handed in, but desk has no record of that. Use done when it is complete.";
    repo.record(task, LandingOutcome::Returned(why.into()))
}
