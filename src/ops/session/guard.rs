//! Holds a team's terminal to its sandbox: answers its hooks, and ends it if it may run outside.
//!
//! A terminal's program runs outside the sandbox. Only its shell commands enter, through *wrappers*
//! that stand in for `bash` and `git`. That way in is the program's *route*. A route is *proven*
//! once this version of the program is known to use it, and only then are its commands approved
//! unasked.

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

/// The per-run file that stores the program's version. It is written only if the program's commands
/// enter a sandbox.
pub(crate) const VERSION_FILE: &str = "version";

/// The first word that starts with a digit in what the program prints for `--version`, or `?`.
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
    let Some(version) = RunFiles::open(home, &session.name)?.read(VERSION_FILE) else {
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

/// Whether the terminal's route has been proven since it started. It was then started without a
/// blanket approval of its commands, and a restart would give it one.
pub(crate) fn has_gained_proof(home: &Home, session: &Session) -> Result<bool> {
    let route = route_of(home, session)?;
    Ok(route.is_some_and(|route| route.is_proven() && !route.wrappers.has_proof()))
}

/// Kills the terminal's program, and tells the operator why.
fn kill_and_alert(home: &Home, session: &Session, cause: &Error) -> Result<()> {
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
    // The alert is saved before the kill, because the caller may be a hook that dies with the
    // program.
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
        .or_else(|cause| kill_and_alert(home, session, &cause))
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

/// Refuses a headless agent's file tool any path outside its worktree.
///
/// This is done in a hook because of Qwen Code. If a hook refuses, it tells the model why. If its
/// ACP client refuses, it ends the turn.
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
        kill_and_alert(home, session, &cause)?;
        return Ok(Some(ToolVerdict::Deny(cause.message)));
    }
    if let Some(command) = event.shell_command() {
        // A command has escaped before, so desk approves none, and the program asks the user.
        if route.wrappers.has_been_bypassed() {
            return Ok(None);
        }
        // Until the route is proven, only one harmless command may run. It shows whether commands
        // reach the sandbox.
        if route.is_proven() || command.trim() == PROOF_COMMAND {
            return Ok(Some(ToolVerdict::Allow));
        }
        return Ok(Some(ToolVerdict::Deny(PROOF_REQUEST.into())));
    }
    // File tools do not go through the wrappers, so their paths are checked here.
    if event.files().is_none() {
        return Ok(None);
    }
    Ok(refusal_of_files(&route.wrappers, event).or(Some(ToolVerdict::Allow)))
}

/// Counts a shell command that has run to its end, and checks that the wrappers have seen it. If
/// they have not, the command ran outside the sandbox, and the program is killed.
pub(super) fn count_command(home: &Home, session: &Session, route: &SandboxRoute) -> Result<()> {
    let commands = RunFiles::open(home, &session.name)?.update_state(|state| {
        state.commands += 1;
        state.commands
    })?;
    // Both counts start at zero when the terminal is launched.
    let reports_before = 0;
    route
        .verify(reports_before, commands)
        .or_else(|cause| kill_and_alert(home, session, &cause))
}
