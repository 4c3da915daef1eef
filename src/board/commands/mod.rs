//! What members may do with tasks. If a command is refused, its transaction must be dropped.

mod add;
mod checks;
mod finish;
mod revert;
mod set;
mod take;

pub use add::HasAsked;
pub use finish::claimed_task;

use super::notes;
use super::transaction::BoardTransaction;
use crate::Result;
use crate::protocol::team::task::{TaskCommand, TaskId};
use crate::protocol::{Body, Member};

/// Carries out a command of the member `me`, and returns the task that it was about.
pub fn carry_out(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    command: TaskCommand,
    has_asked: HasAsked<'_>,
) -> Result<TaskId> {
    let first_step = transaction.steps().len();
    let id = match command {
        TaskCommand::Add { spec, brief } => add::add(transaction, me, spec, brief, has_asked),
        TaskCommand::Take { id } => take::take(transaction, me, id),
        TaskCommand::Done { held, summary } => finish::done(transaction, me, held, summary),
        TaskCommand::Block { held, question } => finish::block(transaction, me, held, &question),
        TaskCommand::Approve { id, since } => finish::approve(transaction, me, id, since),
        TaskCommand::Reject { id, why, since } => finish::reject(transaction, me, id, since, &why),
        TaskCommand::Revert { id, why } => revert::revert(transaction, me, id, why, has_asked),
        TaskCommand::Set { id, update } => set::set(transaction, me, id, update),
    }?;

    // A note quotes the member's summary or question, and has a size limit like any message.
    // Parsing the note now refuses a text that is too long, before anything is committed.
    for step in &transaction.steps()[first_step..] {
        if step.by == me.handle {
            notes::text(step).parse::<Body>()?;
        }
    }
    Ok(id)
}
