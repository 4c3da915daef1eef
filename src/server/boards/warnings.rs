//! Tells a headless agent of a conflict while it is still at work. Its next prompt would be too late.

use super::members::worked_on;
use crate::board::Task;
use crate::ops::agent::steer;
use crate::protocol::{Channel, Handle, Session};
use crate::server::effects::Effects;
use crate::store::{Ledger, Turns};
use crate::{Result, prompts};

/// Call this once, as `holder` is woken for a task.
pub fn join_turn(
    effects: &Effects,
    ledger: &Ledger,
    channel: &Channel,
    holder: &Handle,
    task: &Task,
) -> Result<()> {
    let name = channel
        .member(holder)
        .and_then(|member| member.session.as_ref());
    let Some((name, text)) = name.zip(prompts::warning_in_turn(task)) else {
        return Ok(());
    };
    let home = effects.worker.home.clone();
    let queue = effects.engine.summary(name);
    let is_at_work = queue
        .items
        .iter()
        .any(|it| worked_on(ledger, &channel.name, it) == Ok(Some(task.id)));
    if let Some(named) = home
        .session(name)?
        .and_then(Session::into_agent)
        .filter(|_| is_at_work)
    {
        let turns = Turns::open(&home, &named.agent.id)?;
        tokio::spawn(async move { home.or_report(steer::offer(&turns, &text).await) });
    }
    Ok(())
}
