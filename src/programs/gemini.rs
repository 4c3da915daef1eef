//! Gemini CLI. Its terminal is typed into.
//!
//! Its hooks cannot start a turn, and it takes them only from the user's own files or from files
//! that root owns. So we add none.

use jiff::Timestamp;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::Value;

use super::program::{Facts, Program};
use super::records;
use super::route::RouteFacts;
use super::setup::is_listed;
use super::{HeadlessSetup, Modes, TerminalSetup, config};
use crate::environment::Environment;
use crate::platform::system;
use crate::prompts;
use crate::protocol::Session;
use crate::protocol::agent::turn::Ending;
use crate::sandbox::Entrance;
use crate::store::delivery::terminals::Resumable;
use crate::terminal::interface::{AUTO_ANSWER_FILE, DialogAnswer};
use crate::terminal::screen::{ScreenState, Screen};
use crate::terminal::tmux;
use crate::terminal::interface::Interface;
use crate::terminal::{Terminal, unasked};
use crate::{Error, Result};

const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";

/// Its input line shows one of these while it is empty. The second is that of Vim's insert mode.
const PLACEHOLDERS: [&str; 2] = ["Type your message or @path", "Press 'Esc' for NORMAL mode"];

const BANNER_WORDS: [&str; 2] = ["Gemini CLI v", "Tips for getting started"];

/// How many lines its status takes above the input line.
const STATUS_LINES: usize = 4;

/// This file of a run says that it takes up an earlier conversation.
const RESUMES: &str = "resumes";

/// Holds where `bash` is run for a hook of the user's, or for a script such as a version manager's.
/// Gemini CLI and Qwen Code both set the first variable for hooks only, and one of the others for
/// the model's commands.
const IS_NOT_THE_MODELS: &str =
    r#"[ -z "$GEMINI_CLI$QWEN_CODE" ] && { [ -n "$GEMINI_PROJECT_DIR" ] || [ -f "$1" ]; }"#;

/// What it asks before a command and before an edit, and the answers that it then lists last.
const SANDBOXED_QUESTIONS: [&str; 2] = ["Allow execution of [Shell]?", "Apply this change?"];
const LAST_OPTIONS: [&str; 2] = [
    ". Modify with external editor",
    ". No, suggest changes (esc)",
];

pub struct Gemini;

/// Sends the commands of Gemini CLI or of Qwen Code into the sandbox. Both look `bash` up on `PATH`.
pub(super) fn catch_commands(entrance: &mut Entrance, env: &mut Environment) {
    env.remove("GEMINI_PROJECT_DIR");
    entrance.catch_git(env);
    entrance.catch_bash(env, IS_NOT_THE_MODELS);
}

fn enter_sandbox(entrance: &mut Entrance, env: &mut Environment) {
    catch_commands(entrance, env);
    // Each of its commands writes a file there. Node would load code from there too.
    env.set("TMPDIR", entrance.shared_folder());
    env.set("NODE_DISABLE_COMPILE_CACHE", "1");
    // A real bash reads this as it starts. So a command that has missed the wrapper does not run.
    env.set("BASH_ENV", r#"$([ -z "$GEMINI_CLI" ] || kill -KILL $$)"#);
}

/// Whatever its rules allow, Gemini asks before it edits a build file, and before a command with a
/// redirection or with a word that it has read in some output. Such a dialog offers no answer that would last.
fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    let lines = screen
        .last_lines()
        .filter(|line| !line.starts_with("Redirection detected."));
    let mut lines = lines.skip_while(|line| LAST_OPTIONS.iter().any(|it| line.ends_with(it)));
    let is_settled = screen.title.contains("Action Required")
        && lines.next() == Some("● 1. Allow once")
        && lines
            .next()
            .is_some_and(|line| SANDBOXED_QUESTIONS.contains(&line));
    is_settled.then_some(DialogAnswer::Confirm)
}

/// With the lowest priority, every rule of the user's wins over it.
fn rule(tool: &str, decision: &str, more: &str) -> String {
    format!(
        "[[rule]]\ntoolName = \"{tool}\"\n{more}decision = \"{decision}\"\npriority = 0\nallowRedirection = true\n"
    )
}

/// What a terminal may do unasked.
fn policy(setup: &TerminalSetup<'_>) -> String {
    let mut patterns = Vec::from(unasked::json_patterns());
    let mut rules = String::new();
    match &setup.entrance {
        Some(entrance) => {
            // Its file tools refuse a path outside its folder.
            rules += &(rule("write_file", "allow", "") + &rule("replace", "allow", ""));
            if setup.is_proven {
                rules += &rule("run_shell_command", "allow", "");
            }
            if !entrance.is_network_open() {
                rules += &rule("web_fetch", "deny", "");
            }
        }
        None => patterns.extend(
            setup
                .allow
                .into_iter()
                .flatten()
                .filter_map(unasked::json_pattern_of),
        ),
    }
    for pattern in patterns {
        rules += &rule(
            "run_shell_command",
            "allow",
            &format!("commandRegex = '''{pattern}'''\n"),
        );
    }
    rules
}

/// Gemini does not place the cursor while its pane lacks the focus, so we go by the input's box.
fn classify(screen: &Screen) -> ScreenState {
    if screen.title.contains("Action Required") {
        return ScreenState::Dialog;
    }
    let Some((line, above)) = screen.last_box(3) else {
        return screen.state_without_input();
    };
    let status: Vec<&str> = above.take(STATUS_LINES).collect();
    // The marker is `*` when all is approved, and `!` when the line would run in a shell.
    match line.strip_prefix(['>', '*']).map(str::trim) {
        None if line.starts_with('!') => ScreenState::Dialog,
        None => screen.state_without_input(),
        Some(typed) if !PLACEHOLDERS.iter().any(|text| typed.starts_with(text)) => {
            ScreenState::Draft(typed.into())
        }
        Some(_) if status.iter().any(|row| row.contains("(esc to cancel")) => ScreenState::Busy,
        Some(_) if status.iter().any(|row| row.ends_with("Request cancelled.")) => {
            ScreenState::Interrupted
        }
        Some(_) => ScreenState::Prompt,
    }
}

/// Whether its empty prompt has nothing above it but its banner and its status.
fn lacks_history(screen: &Screen) -> bool {
    let Some((_, above)) = screen.last_box(3) else {
        return false;
    };
    let above = Vec::from_iter(above);
    // The start of a long answer may have left the screen, but then so has the banner.
    let is_at_top = screen.rows.last().is_some_and(|row| row.trim().is_empty())
        || above
            .iter()
            .any(|line| BANNER_WORDS.iter().any(|words| line.contains(words)));
    is_at_top
        && classify(screen) == ScreenState::Prompt
        && !above.iter().any(|it| it.starts_with(['>', '✦']))
}

/// It takes prompts before a conversation that it resumes is back, and sends them without it.
fn is_loading(terminal: Terminal<'_>, screen: &Screen) -> bool {
    lacks_history(screen) && terminal.files().is_ok_and(|files| files.has(RESUMES))
}

fn own_folder(env: &Environment) -> PathBuf {
    env.path_or("GEMINI_CLI_HOME", "").join(".gemini")
}

/// What the user has told Gemini about a folder, if anything.
fn trust(env: &Environment, dir: &Path) -> Option<bool> {
    if env.text("GEMINI_RESTRICTED_MODE") == Some("true") {
        return Some(false);
    } else if let Some(forced) = env.text(TRUST_VARIABLE).and_then(|text| text.parse().ok()) {
        return Some(forced);
    }
    let settings = config::read_json(&own_folder(env).join("settings.json")).unwrap_or_default();
    if settings["security"]["folderTrust"]["enabled"] == false {
        return Some(true);
    }
    let file = env.path("GEMINI_CLI_TRUSTED_FOLDERS_PATH");
    config::folder_rule(
        &file.unwrap_or_else(|| own_folder(env).join("trustedFolders.json")),
        dir,
    )
}

/// The policies that Gemini would load with no `--policy`, which that option replaces.
fn usual_policies(env: &Environment, dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = |settings: Value| {
        Vec::from_iter(config::strings(&settings["policyPaths"]).map(PathBuf::from))
    };
    let system = env
        .path("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or(system::settings_folder("gemini-cli", "GeminiCli").join("settings.json"));
    let defaults = env.path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH");
    let defaults = defaults.unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    let mut all = Vec::new();
    for file in [defaults, own_folder(env).join("settings.json"), system] {
        all.extend(paths(config::read_json(&file)?));
    }
    let trust = trust(env, dir);
    if trust != Some(false) {
        let of_project = paths(config::read_json(&dir.join(".gemini/settings.json"))?);
        if trust.is_none() && !of_project.is_empty() {
            return Err(Error::refused(
                "this folder names policies, and is not trusted yet",
            ));
        }
        all.extend(of_project);
    }
    Ok(if all.is_empty() {
        vec![own_folder(env).join("policies")]
    } else {
        all
    })
}

/// Where Gemini keeps its records of a terminal's folder.
fn project_folder(terminal: Terminal<'_>) -> Option<PathBuf> {
    let own_folder = PathBuf::from(terminal.files().ok()?.read("folder")?);
    let projects = config::read_json(&own_folder.join("projects.json")).ok()?;
    Some(
        own_folder
            .join("tmp")
            .join(projects["projects"][terminal.session.dir.to_str()?].as_str()?),
    )
}

/// A prompt that was entered in a terminal. A headless Gemini logs none.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Logged {
    session_id: String,
    message: String,
    timestamp: Timestamp,
}

/// The prompts of the terminal's folder since the terminal started.
fn logged(terminal: Terminal<'_>) -> Option<Vec<Logged>> {
    let log = std::fs::read(project_folder(terminal)?.join("logs.json")).ok()?;
    let (mut all, run): (Vec<Logged>, _) = (serde_json::from_slice(&log).ok()?, terminal.pane.run?);
    all.retain(|prompt| prompt.timestamp >= run.at);
    Some(all)
}

/// The records of the terminal's conversations. `None` if another of our terminals runs Gemini in
/// the same folder, since nothing tells whose a record is.
fn own_chats(terminal: Terminal<'_>) -> Option<Vec<PathBuf>> {
    let Terminal { home, session, .. } = terminal;
    let is_twin = |other: &Session| {
        (&other.kind, &other.dir) == (&session.kind, &session.dir)
            && other.name != session.name
            && other
                .via
                .pane()
                .is_some_and(|pane| tmux::require_alive(&other.name, pane).is_ok())
    };
    if home.sessions().ok()?.iter().any(is_twin) {
        return None;
    }
    let prompts = logged(terminal)?;
    let ids: BTreeSet<&str> = prompts
        .iter()
        .filter_map(|it| it.session_id.get(..8))
        .collect();
    let chats = project_folder(terminal)?
        .join("chats")
        .read_dir()
        .ok()?
        .flatten();
    let is_own = |path: &PathBuf| {
        let stem = path
            .file_stem()
            .and_then(|stem| stem.to_str())
            .unwrap_or_default();
        stem.rsplit('-').next().is_some_and(|id| ids.contains(id))
    };
    Some(chats.map(|chat| chat.path()).filter(is_own).collect())
}

/// The record of the newest conversation in the terminal's folder.
fn newest_chat(terminal: Terminal<'_>) -> Option<PathBuf> {
    let chats = project_folder(terminal)?
        .join("chats")
        .read_dir()
        .ok()?
        .flatten();
    let dated = chats.filter_map(|chat| {
        let metadata = chat.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some((
            metadata.created().or_else(|_| metadata.modified()).ok()?,
            chat.path(),
        ))
    });
    dated.max().map(|(_, path)| path)
}

/// Takes up a conversation of Gemini CLI, or of Qwen Code, which has the same options.
pub(super) fn resume(setup: &mut TerminalSetup<'_>, conversation: &str) {
    const SWITCHES: &str =
        "-y --yolo -d --debug -s --sandbox -c --continue --screen-reader --skip-trust";
    let dropped = "-i --prompt-interactive -r --resume -c --continue --session-id";
    setup.keep_options(dropped, |option| (!is_listed(option, SWITCHES)).into());
    setup.add_option("--resume", conversation);
}

/// In a team with no sandbox, either program edits its folder unasked, unless the user has chosen a mode.
pub(super) fn accept_edits(setup: &mut TerminalSetup<'_>, mode: &str) {
    if setup.allow.is_some()
        && setup.entrance.is_none()
        && !setup.has_any(&["--approval-mode", "-y", "--yolo"])
    {
        setup.add_option("--approval-mode", mode);
    }
}

#[async_trait]
impl Program for Gemini {
    fn facts(&self) -> Facts {
        Facts {
            provider: "gemini",
            title: "Gemini CLI",
            commands: &["gemini"],
            login: "gemini",
            shell_marker: Some("GEMINI_CLI"),
            modes: Modes {
                editing: &["autoEdit"],
                // In `autoEdit` it also fetches pages unasked.
                sandboxed: &["default"],
                checks_paths: false,
                ..Facts::PLAIN.modes
            },
            route: Some(RouteFacts {
                tested_headless: "0.72.0",
                tested_terminal: "0.72.0",
                reports_each_command: true,
                starts_servers: false,
                unread_notes: &["GEMINI.md"],
            }),
            folder_files: &[".gemini", ".agents", ".env"],
            interface: Some(Interface {
                scene,
                expands_at_signs: true,
                is_loading,
                may_miss_enter: true,
                auto_answer,
            }),
            expense: |line| records::expense(line, &line["id"], line["tokens"]["total"].as_u64()?),
            failure: |line| line["content"].as_str().filter(|_| line["type"] == "error"),
            ..Facts::PLAIN
        }
    }

    fn trusts(&self, setup: &HeadlessSetup<'_>) -> bool {
        trust(&setup.env, setup.dir) == Some(true)
    }

    /// In a folder that it does not trust, Gemini starts no MCP server and accepts no edits. So we
    /// let it trust one that has nothing to run, unless the user has said otherwise. In a trusted
    /// worktree it would follow a GEMINI.md that a command has made a link to a key.
    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        let is_refused = !setup.is_trusted && trust(&setup.env, setup.dir) == Some(false);
        let is_trusted = !is_refused && !setup.has_untrusted_files() && !setup.is_untrusted_worktree();
        setup.env.set(TRUST_VARIABLE, is_trusted.to_string());
        if !is_trusted {
            setup.modes.editing = &[];
        }
        if let Some(entrance) = &mut setup.entrance {
            enter_sandbox(entrance, &mut setup.env);
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        setup
            .files
            .save("folder", &own_folder(&setup.env).to_string_lossy())?;
        if setup.has_any(&["-r", "--resume"]) {
            setup.files.save(RESUMES, "")?;
        }
        accept_edits(setup, "auto_edit");
        if let Some(entrance) = &mut setup.entrance {
            enter_sandbox(entrance, &mut setup.env);
            setup.env.set(TRUST_VARIABLE, "false");
            if setup.is_proven {
                setup.files.save(AUTO_ANSWER_FILE, "")?;
            }
        }
        let usual = if setup.option(&["--policy"]).is_empty() {
            usual_policies(&setup.env, setup.dir)
        } else {
            Ok(Vec::new())
        };
        let usual = usual.map_err(|error| error.hint("Gemini will ask before it reads or posts"));
        let Some(usual) = setup.home.or_report(usual) else {
            return Ok(());
        };
        for path in usual
            .into_iter()
            .chain([setup.files.save("policy.toml", &policy(setup))?])
        {
            setup.add_option("--policy", path);
        }
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        resume(setup, conversation);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let id = logged(terminal)?
            .into_iter()
            .max_by_key(|it| it.timestamp)?
            .session_id;
        let is_its = |chat: &PathBuf| {
            chat.file_stem()
                .zip(id.get(..8))
                .is_some_and(|(stem, start)| stem.to_string_lossy().ends_with(start))
        };
        Some(Resumable {
            record: Some(own_chats(terminal)?.into_iter().find(is_its)?),
            id,
        })
    }

    async fn typed_at(&self, terminal: Terminal<'_>) -> Option<Timestamp> {
        let prompts = logged(terminal)?.into_iter();
        prompts
            .filter(|it| prompts::is_typed(&it.message))
            .map(|it| it.timestamp)
            .max()
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        own_chats(terminal).unwrap_or_default()
    }

    /// Another Gemini in the same folder changes this too, which costs only a second briefing.
    async fn conversation(&self, terminal: Terminal<'_>) -> Option<String> {
        let chat = newest_chat(terminal)?;
        let compactions = config::count_in(&chat, "<state_snapshot>");
        Some(format!("{}/{compactions}", chat.file_name()?.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn screens_are_classified() {
        let [rule, top, bottom] = ["─", "▄", "▀"].map(|line| line.repeat(20));
        let empty = " >   Type your message or @path/to/file";
        for (above, line, expected) in [
            ("✦ ok", empty, ScreenState::Prompt),
            ("⠦ Thinking... (esc to cancel, 1s)", empty, ScreenState::Busy),
            ("ℹ Request cancelled.", empty, ScreenState::Interrupted),
            ("", " > half", ScreenState::Draft("half".into())),
            ("", " !   Type your shell command", ScreenState::Dialog),
            (
                "",
                "│ Do you trust this? │\n│ ● 1. Trust folder │\n│   2. No │",
                ScreenState::Dialog,
            ),
        ] {
            let status = format!("{above}\n? for shortcuts\n{rule}\n Shift+Tab to accept edits");
            let screen = Screen::sketch(&format!("{status}\n{top}\n{line}\n{bottom}\n ~/project"));
            assert_eq!(classify(&screen), expected, "{line}");
        }
    }

    #[test]
    fn a_conversation_is_back_once_any_of_it_shows() {
        let prompt = format!(
            "{}\n >   Type your message or @path\n{}\n ~/project",
            "▄".repeat(20),
            "▀".repeat(20)
        );
        for (above, is_lacking) in [
            ("Gemini CLI v0.72.0\n".to_owned(), true),
            (
                format!("Tips for getting started:{}", "\n".repeat(20)),
                true,
            ),
            ("Gemini CLI v0.72.0\n✦ ok\n".to_owned(), false),
            ("the rest of a long answer\n".repeat(20), false),
        ] {
            assert_eq!(
                lacks_history(&Screen::sketch(&(above.clone() + &prompt))),
                is_lacking,
                "{above}"
            );
        }
    }
}
