//! Starts and closes the terminals of a team.

use crate::member_status::{MemberFacts, ProgramFacts, member_status};
use crate::ops::session::memory::{self, Recall};
use crate::ops::session::survey::shows_turns;
use crate::ops::session::{guard, launch, probe};
use crate::ops::{Context, PaneChoice, RunTerminal};
use crate::protocol::{Session, SessionName};
use crate::terminal::tmux;
use crate::{Error, Result, runtime};

/// A terminal as its team wants it.
pub(super) struct TeamTerminal<'a> {
    pub name: &'a SessionName,
    pub settings: Recall,
    /// Its member works on a task, or reviews one.
    pub has_task: bool,
}

/// Closes a session's pane, if it has one, and remembers its conversation.
pub(super) fn close(cx: &Context<'_>, session: &Session) -> Result<()> {
    let name = &session.name;
    let Some(pane) = session.via.pane() else {
        return Ok(());
    };
    if tmux::require_alive(name, pane).is_err() {
        return Ok(());
    }
    let runtime = runtime::new()?;
    let noted = runtime.block_on(memory::note(cx.home, &*cx.parts.transport, name));
    cx.home.or_report(noted);
    runtime.block_on(tmux::close(pane));
    Ok(())
}

/// Removes the team's variables and rules from what `desk run` remembers of a terminal.
pub(super) fn revoke(cx: &Context<'_>, name: &SessionName) -> Result<()> {
    let _lock = cx.home.lock_sessions()?;
    let Some(mut recall) = cx.home.recall(name)? else {
        return Ok(());
    };
    recall.env.clear();
    recall.allow = None;
    cx.home.save_recall(name, &recall)
}

/// Starts the terminal, unless it is running with the right settings or may be in use. Returns
/// whether it has been started.
pub(super) fn ensure(
    cx: &Context<'_>,
    terminal: TeamTerminal<'_>,
    pane: &PaneChoice,
) -> Result<bool> {
    let name = terminal.name;
    if launch::is_running(cx.home, name)? && !close_if_outdated(cx, &terminal)? {
        return Ok(false);
    }
    let (_, obstacle) = cx.call(RunTerminal {
        name: name.clone(),
        what: Some(terminal.settings),
        resumes: true,
        pane: pane.clone(),
        join: Vec::new(),
        replace: true,
    })?;
    if let Some(why) = obstacle {
        let warning = Error::failed(format!("{name} gets no messages yet: {why}"));
        cx.home.report(&warning);
    }
    Ok(true)
}

/// Closes a terminal that a team has started with other settings, and returns whether it has. A
/// terminal that may be in use stays open: it gets the new rules, and the user gets a warning.
fn close_if_outdated(cx: &Context<'_>, terminal: &TeamTerminal<'_>) -> Result<bool> {
    let name = terminal.name;
    let Some(mut current) = cx.home.recall(name)? else {
        return Ok(false);
    };
    let Some(session) = cx.home.session(name)? else {
        return Ok(false);
    };
    if !has_changed(&current, &terminal.settings) && !guard::has_gained_proof(cx.home, &session)? {
        return Ok(false);
    }
    if !terminal.has_task && is_at_rest(cx, &session) {
        close(cx, &session)?;
        return Ok(true);
    }

    // The terminal's hooks read the rules for each command, so the new rules apply at once.
    // Clearing the sandbox's digest keeps the terminal outdated for the next `desk up`.
    current.allow.clone_from(&terminal.settings.allow);
    current.sandbox = None;
    let lock = cx.home.lock_sessions()?;
    cx.home.save_recall(name, &current)?;
    drop(lock);

    let problem =
        format!("{name} may be in use, so it keeps the settings that it was started with");
    let warning = Error::failed(problem).hint("once it is idle, end it and run desk up");
    cx.home.report(&warning);
    Ok(false)
}

/// Whether a team has started the terminal with other settings than it wants now. A terminal that
/// the user has started is never outdated.
fn has_changed(current: &Recall, wanted: &Recall) -> bool {
    let mut settings = current.clone();
    settings.conversation = None;
    let was_started_by_team = current.allow.is_some();
    was_started_by_team && settings != *wanted
}

/// Whether closing the terminal would surely lose neither a turn nor a half-typed line.
fn is_at_rest(cx: &Context<'_>, session: &Session) -> bool {
    if !shows_turns(session) {
        return false;
    }
    let seen = probe::probe_and_meter_all(cx, &[session]);
    let status = member_status(MemberFacts {
        program: ProgramFacts::Terminal(seen.first()),
        queue: None,
        ledger_holds: Vec::new(),
    });
    status.is_at_rest()
}
