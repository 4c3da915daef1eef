//! Starts and closes the terminals of a team.

use crate::ops::session::memory::{self, Recall};
use crate::ops::session::{guard, launch, probe};
use crate::ops::task::availability::shows_turns;
use crate::ops::{Context, PaneChoice, RunTerminal};
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::{Session, SessionName};
use crate::terminal::tmux;
use crate::{Error, Result, runtime};

/// Closes a session's pane, if it has one, and remembers its conversation.
pub(super) fn close(cx: &Context<'_>, Session { name, via, .. }: &Session) -> Result<()> {
    if let Some(pane) = via
        .pane()
        .filter(|pane| tmux::require_alive(name, pane).is_ok())
    {
        let runtime = runtime::new()?;
        cx.home
            .or_report(runtime.block_on(memory::note(cx.home, &*cx.parts.transport, name)));
        runtime.block_on(tmux::close(pane));
    }
    Ok(())
}

/// Removes the team's variables and rules from what `desk run` remembers of a terminal.
pub(super) fn revoke(cx: &Context<'_>, name: &SessionName) -> Result<()> {
    let _lock = cx.home.lock_sessions()?;
    let Some(was) = cx.home.recall(name)? else {
        return Ok(());
    };
    cx.home.save_recall(
        name,
        &Recall {
            env: Default::default(),
            allow: None,
            ..was
        },
    )
}

/// Whether closing the terminal would lose neither a turn nor a half-typed line, as far as can be seen.
fn is_at_rest(cx: &Context<'_>, session: &Session) -> bool {
    let is_idle = |seen: &TerminalStatus| seen.doing == MemberState::Idle && seen.reason.is_none();
    shows_turns(session) && probe::survey(cx, &[session]).iter().any(is_idle)
}

/// Closes a terminal that a team has started otherwise than `wanted` says, unless it may be in use.
fn close_if_outdated(
    cx: &Context<'_>,
    name: &SessionName,
    wanted: &Recall,
    has_task: bool,
) -> Result<bool> {
    let Some(was) = cx.home.recall(name)? else {
        return Ok(false);
    };
    let Some(session) = cx.home.session(name)? else {
        return Ok(false);
    };
    let has_changed = was.allow.is_some()
        && Recall {
            conversation: None,
            ..was.clone()
        } != *wanted;
    if !has_changed && !guard::has_gained_proof(cx.home, &session)? {
        return Ok(false);
    }
    if !has_task && is_at_rest(cx, &session) {
        return close(cx, &session).map(|()| true);
    }
    // Its hooks read the rules for each command. With no hash, it still counts as outdated.
    let lock = cx.home.lock_sessions()?;
    cx.home.save_recall(
        name,
        &Recall {
            allow: wanted.allow.clone(),
            sandbox: None,
            ..was
        },
    )?;
    drop(lock);
    let problem =
        format!("{name} may be in use, so it keeps the settings that it was started with");
    cx.home
        .report(&Error::failed(problem).hint("once it is idle, end it and run desk up"));
    Ok(false)
}

/// Sees that a terminal runs as `wanted` says. Returns whether it has been started just now.
pub(super) fn ensure(
    cx: &Context<'_>,
    name: &SessionName,
    wanted: Recall,
    pane: &PaneChoice,
    has_task: bool,
) -> Result<bool> {
    if launch::is_running(cx.home, name)? && !close_if_outdated(cx, name, &wanted, has_task)? {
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
        cx.home.report(&Error::failed(format!(
            "{name} gets no messages yet: {why}"
        )));
    }
    Ok(true)
}
