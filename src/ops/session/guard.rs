//! Holds a team's terminal to its sandbox: answers its hooks, and ends it if it may run outside.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::environment::Environment;
use crate::fs::ids;
use crate::platform::process;
use crate::programs;
use crate::programs::route::{PROOF_COMMAND, PROOF_REQUEST, SandboxRoute};
use crate::protocol::Session;
use crate::protocol::inbox::InboxKind;
use crate::sandbox::{Membership, SandboxWrappers};
use crate::store::ledger::Alert;
use crate::store::{Home, Ledger, RunFiles};
use crate::terminal::Terminal;
use crate::terminal::hooks::{HookEvent, ToolVerdict};
use crate::{Error, Result};

/// This file of a run has its program's version, if that program's commands enter a sandbox.
pub(super) const VERSION: &str = "version";

/// What a program prints for `--version`, as far as that is a version.
pub(crate) fn version_of(program: &Path, env: &Environment) -> String {
    let mut command = Command::new(program);
    env.apply(&mut command)
        .arg("--version")
        .current_dir("/")
        .stdin(Stdio::null());
    let printed = command
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    let mut words = printed.split_whitespace();
    words
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or("?")
        .into()
}

/// `None` unless the terminal has been started with a way into a sandbox.
pub(crate) fn route_of(home: &Home, session: &Session) -> Result<Option<SandboxRoute>> {
    let Some(program) = programs::of_type(&session.kind) else {
        return Ok(None);
    };
    let Some(member) = Membership::of(home, &session.name, &session.dir)? else {
        return Ok(None);
    };
    let Some(version) = RunFiles::open(home, &session.name)?.read(VERSION) else {
        return Ok(None);
    };
    let wrappers = SandboxWrappers::new(home, member, &Environment::default());
    Ok(Some(SandboxRoute::of_terminal(
        home,
        wrappers,
        &program.facts(),
        &version,
    )))
}

/// Whether the terminal has been started without a blanket approval, and could have one by now.
pub(crate) fn has_gained_proof(home: &Home, session: &Session) -> Result<bool> {
    let route = route_of(home, session)?;
    Ok(route.is_some_and(|route| route.is_proven() && !route.wrappers.has_proof()))
}

/// Kills the terminal's program, and tells the operator why.
fn stop(home: &Home, session: &Session, cause: &Error) -> Result<()> {
    let Some(run) = session.via.pane().and_then(|pane| pane.run) else {
        return Ok(());
    };
    if !process::is_alive(run) {
        return Ok(());
    }
    let text = format!(
        "{} was stopped: {}. desk up starts it again",
        session.name, cause.message
    );
    let alert = Alert {
        id: ids::message_id()?,
        kind: InboxKind::Failure,
        channel: None,
        session: Some(session.name.clone()),
        text,
    };
    // The caller may be a hook, which ends with the program.
    home.or_report(Ledger::create(home).and_then(|ledger| ledger.alert(&alert)));
    process::kill_group(run.pid);
    Ok(())
}

/// Stops a terminal whose wrapper is missing. Some programs have no hook that would notice.
pub fn watch(home: &Home, session: &Session) -> Result<()> {
    let Some(route) = route_of(home, session)? else {
        return Ok(());
    };
    route
        .wrappers
        .require_intact()
        .or_else(|cause| stop(home, session, &cause))
}

/// Approves a dialog that asks about a command which will run in the sandbox anyway.
pub async fn auto_answer_dialog(home: &Home, session: &Session) {
    let interface = programs::of_type(&session.kind).and_then(|program| program.facts().interface);
    let Some(interface) = interface else {
        return;
    };
    let Some(pane) = session.via.pane() else {
        return;
    };
    // A pane that cannot be reached shows as that in its status.
    let _ = interface
        .auto_answer_dialog(Terminal {
            home,
            session,
            pane,
        })
        .await;
}

/// Refuses a headless agent's file tool a path outside its worktree. Qwen Code tells the model why
/// if a hook refuses, while it ends its turn if its client does.
pub(super) fn judge_headless(
    home: &Home,
    session: &Session,
    event: &HookEvent,
) -> Result<Option<ToolVerdict>> {
    let Some(member) = Membership::of(home, &session.name, &session.dir)? else {
        return Ok(None);
    };
    Ok(refusal_of_files(
        &SandboxWrappers::new(home, member, &Environment::default()),
        event,
    ))
}

fn refusal_of_files(wrappers: &SandboxWrappers, event: &HookEvent) -> Option<ToolVerdict> {
    let outside = event
        .files()?
        .into_iter()
        .find(|path| !wrappers.reaches(path))?;
    Some(ToolVerdict::Deny(format!(
        "{} is outside your worktree",
        outside.display()
    )))
}

/// The verdict on a tool call that is about to run. `None` leaves it to the program.
pub(super) fn judge(
    home: &Home,
    session: &Session,
    route: &SandboxRoute,
    event: &HookEvent,
) -> Result<Option<ToolVerdict>> {
    if let Err(cause) = route.wrappers.require_intact() {
        stop(home, session, &cause)?;
        return Ok(Some(ToolVerdict::Deny(cause.message)));
    }
    if let Some(command) = event.shell_command() {
        if route.wrappers.has_been_bypassed() {
            return Ok(None);
        }
        if route.is_proven() || command.trim() == PROOF_COMMAND {
            return Ok(Some(ToolVerdict::Allow));
        }
        return Ok(Some(ToolVerdict::Deny(PROOF_REQUEST.into())));
    }
    if event.files().is_none() {
        return Ok(None);
    }
    Ok(refusal_of_files(&route.wrappers, event).or(Some(ToolVerdict::Allow)))
}

/// Call this after each shell command that has run to its end.
pub(super) fn count_command(home: &Home, session: &Session, route: &SandboxRoute) -> Result<()> {
    let commands = RunFiles::open(home, &session.name)?.update_state(|state| {
        state.commands += 1;
        state.commands
    })?;
    route
        .verify(0, commands)
        .or_else(|cause| stop(home, session, &cause))
}
