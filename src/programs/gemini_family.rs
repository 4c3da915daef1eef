//! What Gemini CLI shares with Qwen Code, which is a fork of it.

use std::path::Path;

use super::setup::is_listed;
use super::{TerminalSetup, config};
use crate::environment::Environment;
use crate::sandbox::SandboxWrappers;

/// A shell condition that holds if `bash` is run for a hook of the user's, or for a script such as
/// a version manager's. The wrapper runs those outside the sandbox. Both programs set
/// `GEMINI_PROJECT_DIR` for hooks only, and `GEMINI_CLI` or `QWEN_CODE` for the model's commands.
const IS_HOOK_OR_SCRIPT: &str =
    r#"[ -z "$GEMINI_CLI$QWEN_CODE" ] && { [ -n "$GEMINI_PROJECT_DIR" ] || [ -f "$1" ]; }"#;

/// The options that take no value. Any other takes one.
const SWITCHES: &str =
    "-y --yolo -d --debug -s --sandbox -c --continue --screen-reader --skip-trust";

/// Sends the model's commands into the sandbox. Both programs look `bash` up on `PATH`.
pub(super) fn send_commands_to_sandbox(wrappers: &mut SandboxWrappers, env: &mut Environment) {
    env.remove("GEMINI_PROJECT_DIR");
    wrappers.wrap_git(env);
    wrappers.wrap_bash(env, IS_HOOK_OR_SCRIPT);
}

pub(super) fn resume(setup: &mut TerminalSetup<'_>, conversation: &str) {
    let dropped = "-i --prompt-interactive -r --resume -c --continue --session-id";
    setup.remove_operands_and_options(dropped, |option| usize::from(!is_listed(option, SWITCHES)));
    setup.add_option("--resume", conversation);
}

/// In a team with no sandbox, selects `mode`, in which the program edits its folder unasked. A mode
/// that the user has chosen is left alone.
pub(super) fn accept_edits(setup: &mut TerminalSetup<'_>, mode: &str) {
    let has_mode = setup.has_any(&["--approval-mode", "-y", "--yolo"]);
    if setup.is_in_team() && setup.wrappers.is_none() && !has_mode {
        setup.add_option("--approval-mode", mode);
    }
}

/// Whether a `trustedFolders.json` trusts `dir`. Returns `None` if none of its rules covers that.
pub(super) fn folder_trust(file: &Path, dir: &Path) -> Option<bool> {
    let rules = config::read_json(file).ok()?;

    let mut matching = Vec::new();
    for (path, rule) in rules.as_object()? {
        let path = Path::new(path);
        let covered = if rule == "TRUST_PARENT" {
            path.parent()
        } else {
            Some(path)
        };
        let covered = covered.and_then(|folder| folder.canonicalize().ok());
        if covered.is_some_and(|folder| dir.starts_with(folder)) {
            let depth = path.iter().count();
            let is_trusted = rule == "TRUST_FOLDER" || rule == "TRUST_PARENT";
            matching.push((depth, is_trusted));
        }
    }

    // The deepest rule wins, and a tie goes to distrust.
    let (_, is_trusted) = matching
        .into_iter()
        .max_by_key(|&(depth, is_trusted)| (depth, !is_trusted))?;
    Some(is_trusted)
}
