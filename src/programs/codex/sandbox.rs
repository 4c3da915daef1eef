//! Sends Codex's commands and file tools into a sandbox, where Codex's own `exec-server` runs them.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::settings::is_read_only;
use super::threads;
use crate::environment::Environment;
use crate::programs::TerminalSetup;
use crate::sandbox::SandboxWrappers;
use crate::terminal::Terminal;
use crate::terminal::interface::{AUTO_ANSWER_FILE, DialogAnswer};
use crate::terminal::screen::Screen;
use crate::{Error, Result};

const ADDRESS_VARIABLE: &str = "CODEX_EXEC_SERVER_URL";

/// The options with which a user chooses how Codex approves its commands.
const APPROVAL_FLAGS: [&str; 5] = [
    "-a",
    "--ask-for-approval",
    "--approve-for-me",
    "--yolo",
    "--dangerously-bypass-approvals-and-sandbox",
];

/// The `codex` that is installed, or else the one that has come with its adapter.
pub(super) fn find_codex(env: &Environment) -> Result<PathBuf> {
    let installed = env.find_program("codex", Path::new("/"));
    installed.or_else(|| codex_of_adapter(env)).ok_or_else(|| {
        Error::not_found(
            "cannot find the program codex, which is to run its commands in the sandbox",
        )
        .hint("install it, or add sandbox = false to this agent's table in desk.toml")
    })
}

fn codex_of_adapter(env: &Environment) -> Option<PathBuf> {
    let adapter = env.find_program("codex-acp", Path::new("/"))?;
    let adapter = adapter.canonicalize().ok()?;
    adapter
        .ancestors()
        .map(|folder| folder.join("node_modules/@openai/codex/bin/codex.js"))
        .find(|path| path.is_file())
}

/// The words that start Codex with its commands in the sandbox.
pub(super) fn launcher(
    wrappers: &SandboxWrappers,
    codex: &Path,
    env: &mut Environment,
) -> Result<Vec<String>> {
    wrappers.wrap_git(env);
    let server = [&codex.to_string_lossy(), "exec-server", "--listen", "stdio"];
    wrappers.bridged(ADDRESS_VARIABLE, server.map(String::from).into())
}

/// Makes Codex leave out the folder's settings. A command could write hooks and MCP servers into
/// those, and they would run outside the sandbox.
pub(super) fn distrust_folder(setup: &mut TerminalSetup<'_>) {
    let folder = json!(setup.dir.to_string_lossy());
    setup.add_option(
        "-c",
        format!("projects={{{folder}={{trust_level=\"untrusted\"}}}}"),
    );
}

/// Confirms the dialog that Codex shows at each start in a folder which it is told not to trust.
pub(super) fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    let footer: Vec<&str> = screen.last_lines().take(3).collect();
    let [keys, _, chosen] = footer[..] else {
        return None;
    };
    let is_restricted = ["› 1. Open restricted", "› 1. Open existing task"].contains(&chosen);
    (is_restricted && keys.starts_with("enter continue")).then_some(DialogAnswer::Confirm)
}

/// Whether the dialog of [`auto_answer`] is still to come. Codex shows an input line before that
/// dialog, and names its thread only afterwards.
pub(super) fn is_loading(terminal: Terminal<'_>, screen: &Screen) -> bool {
    let thread = threads::install_of(terminal).and_then(|codex| threads::shown_on(screen, codex));
    thread.is_none() && terminal.has_run_file(AUTO_ANSWER_FILE)
}

/// Sends a terminal's commands into desk's sandbox. Once this version is proven to use that,
/// Codex's own sandbox and approvals are turned off, unless the user has chosen a read-only sandbox
/// or a way of approving. `chosen` is the mode of Codex's own sandbox that the user has chosen.
pub(super) fn route_terminal(setup: &mut TerminalSetup<'_>, chosen: Option<&str>) -> Result<()> {
    let Some(wrappers) = &setup.wrappers else {
        return Ok(());
    };
    setup.launcher = launcher(wrappers, setup.program, &mut setup.env)?;
    setup.files.save(AUTO_ANSWER_FILE, "")?;
    if setup.is_proven && !chosen.is_some_and(is_read_only) && !setup.has_any(&APPROVAL_FLAGS) {
        setup.take_option(&["-s", "--sandbox"]);
        setup.add_option("--sandbox", "danger-full-access");
        setup.add_option("--ask-for-approval", "never");
    }
    Ok(())
}
