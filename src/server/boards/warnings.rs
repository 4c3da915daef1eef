//! Tells a headless agent of a conflict while it is still at work. Its next prompt would be too late.

use super::members::worked_on;
use crate::board::Task;
use crate::ops::agent::steer;
use crate::protocol::{Channel, Handle, Session};
use crate::server::effects::Effects;
use crate::server::panics;
use crate::store::{Ledger, Turns};
use crate::{Result, prompts};

/// Adds the task's warning, if it has one, to the turn in which `holder` is working on it. Call this
/// once, as `holder` is woken for the task.
pub fn warn_during_turn(
    effects: &Effects,
    ledger: &Ledger,
    channel: &Channel,
    holder: &Handle,
    task: &Task,
) -> Result<()> {
    let Some(session) = channel
        .member(holder)
        .and_then(|member| member.session.as_ref())
    else {
        return Ok(());
    };
    let Some(warning) = prompts::warning_in_turn(task) else {
        return Ok(());
    };
    let home = effects.worker.home.clone();
    let Some(named) = home.session(session)?.and_then(Session::into_agent) else {
        return Ok(());
    };

    let sending = effects.engine.summary(session).items;
    let is_at_work = sending
        .iter()
        .any(|pending| worked_on(ledger, &channel.name, pending) == Ok(Some(task.id)));
    if is_at_work {
        let turns = Turns::open(&home, &named.agent.id)?;
        tokio::spawn(async move {
            let offered = panics::catch_async(steer::offer(&turns, &warning)).await;
            home.or_report(offered.flatten());
        });
    }
    Ok(())
}
