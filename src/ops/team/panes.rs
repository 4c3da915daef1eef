//! Starts and closes the terminals of a team.

use crate::ops::session::memory::{self, Recall};
use crate::ops::session::{launch, sight};
use crate::ops::{Context, PaneChoice, RunTerminal};
use crate::protocol::presence::Doing;
use crate::protocol::{Session, SessionName};
use crate::terminal::tmux;
use crate::{Error, Result, runtime};

/// Closes a session's pane, if it has one, and remembers its conversation.
pub(super) fn close(cx: &Context<'_>, Session { name, via, .. }: &Session) -> Result<()> {
    if let Some(pane) = via.pane().filter(|pane| tmux::require_alive(name, pane).is_ok()) {
        let runtime = runtime::new()?;
        cx.home.or_report(runtime.block_on(memory::note(cx.home, &*cx.parts.transport, name)));
        runtime.block_on(tmux::close(pane));
    }
    Ok(())
}

/// Closes a terminal that a team has started otherwise than `wanted` says. Returns whether it has.
fn close_if_outdated(cx: &Context<'_>, name: &SessionName, wanted: &Recall) -> Result<bool> {
    let is_outdated =
        |was: Recall| was.allow.is_some() && Recall { conversation: None, ..was } != *wanted;
    let (Some(session), true) =
        (cx.home.session(name)?, cx.home.recall(name)?.is_some_and(is_outdated))
    else {
        return Ok(false);
    };
    // Neither a turn nor a half-typed line may be lost.
    let seen = sight::survey(cx, &[&session]);
    if seen.iter().any(|it| it.doing == Doing::Idle && it.reason.is_none()) {
        return close(cx, &session).map(|()| true);
    }
    let problem = format!("{name} is in use, and so keeps the settings that it was started with");
    cx.home.report(&Error::failed(problem).hint("run desk up again once it is idle"));
    Ok(false)
}

/// Sees that a terminal runs as `wanted` says. Returns whether it has been started just now.
pub(super) fn ensure(
    cx: &Context<'_>,
    name: &SessionName,
    wanted: Recall,
    pane: &PaneChoice,
) -> Result<bool> {
    if launch::is_running(cx.home, name)? && !close_if_outdated(cx, name, &wanted)? {
        return Ok(false);
    }
    let (_, waits_for) = cx.call(RunTerminal {
        name: name.clone(),
        what: Some(wanted),
        resumes: true,
        pane: pane.clone(),
        join: Vec::new(),
        replace: true,
    })?;
    if let Some(why) = waits_for {
        cx.home.report(&Error::failed(format!("{name} gets no messages yet: {why}")));
    }
    Ok(true)
}
