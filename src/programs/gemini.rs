//! Gemini CLI. Its terminal is typed into.
//!
//! Its hooks cannot start a turn, and it takes them only from the user's own files or from files
//! that root owns. So desk adds none.

mod record;

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use jiff::Timestamp;

use super::program::{Facts, Program, RouteFacts};
use super::{HeadlessSetup, Modes, TerminalSetup, config, gemini_family};
use crate::environment::Environment;
use crate::platform::system;
use crate::protocol::agent::turn::Ending;
use crate::sandbox::SandboxWrappers;
use crate::store::delivery::terminals::Resumable;
use crate::terminal::interface::{AUTO_ANSWER_FILE, DialogAnswer, Interface};
use crate::terminal::screen::{Screen, ScreenState};
use crate::terminal::{Terminal, unasked};
use crate::{Error, Result};

const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";

/// The input line shows one of these while it is empty. The second is that of Vim's insert mode.
const PLACEHOLDERS: [&str; 2] = ["Type your message or @path", "Press 'Esc' for NORMAL mode"];

const BANNER_WORDS: [&str; 2] = ["Gemini CLI v", "Tips for getting started"];

/// How many lines the status takes above the input box.
const STATUS_LINES: usize = 4;

/// How many lines can follow the input box.
const FOOTER_LINES: usize = 3;

/// An empty per-run file, which exists if Gemini was started to resume an earlier conversation.
const RESUMES_FILE: &str = "resumes";

/// What Gemini asks before a command and before an edit.
const SANDBOXED_QUESTIONS: [&str; 2] = ["Allow execution of [Shell]?", "Apply this change?"];

/// The answers that Gemini lists last for those questions.
const LAST_OPTIONS: [&str; 2] = [
    ". Modify with external editor",
    ". No, suggest changes (esc)",
];

pub struct Gemini;

fn enter_sandbox(wrappers: &mut SandboxWrappers, env: &mut Environment) {
    gemini_family::send_commands_to_sandbox(wrappers, env);
    // Each of Gemini's commands writes a file in `TMPDIR`, so the sandbox must share that folder.
    // Node keeps its compile cache there too, and must not load code that a command could write.
    env.set("TMPDIR", wrappers.shared_folder());
    env.set("NODE_DISABLE_COMPILE_CACHE", "1");
    // A real bash expands this variable as it starts, and Gemini sets `GEMINI_CLI` for the model's
    // commands. So a command that has missed the wrapper kills its own shell before it runs.
    env.set("BASH_ENV", r#"$([ -z "$GEMINI_CLI" ] || kill -KILL $$)"#);
}

/// Confirms a dialog about a command or an edit, which the sandbox has made safe.
///
/// Whatever its rules allow, Gemini asks before it edits a build file, and before a command with a
/// redirection or with a word that it has read in some output. Such a dialog offers no answer that
/// would last.
fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    if !screen.title.contains("Action Required") {
        return None;
    }
    let mut lines_upwards = screen
        .last_lines()
        .filter(|line| !line.starts_with("Redirection detected."))
        .skip_while(|line| LAST_OPTIONS.iter().any(|option| line.ends_with(option)));
    let first_option = lines_upwards.next()?;
    let question = lines_upwards.next()?;

    let is_known_question =
        first_option == "● 1. Allow once" && SANDBOXED_QUESTIONS.contains(&question);
    is_known_question.then_some(DialogAnswer::Confirm)
}

/// A rule for a policy file. It has the lowest priority, so every rule of the user's wins over it.
fn rule(tool: &str, decision: &str, more_lines: &str) -> String {
    format!(
        "[[rule]]\ntoolName = \"{tool}\"\n{more_lines}decision = \"{decision}\"\n\
         priority = 0\nallowRedirection = true\n"
    )
}

/// The policy file that says what a terminal may do unasked.
fn policy(setup: &TerminalSetup<'_>) -> String {
    let mut rules = String::new();
    let mut patterns = Vec::from(unasked::json_patterns());
    if let Some(wrappers) = &setup.wrappers {
        // Gemini's file tools refuse a path outside its folder.
        rules += &rule("write_file", "allow", "");
        rules += &rule("replace", "allow", "");
        if setup.is_proven {
            rules += &rule("run_shell_command", "allow", "");
        }
        if !wrappers.is_network_open() {
            rules += &rule("web_fetch", "deny", "");
        }
    } else if let Some(allowed) = setup.allow {
        patterns.extend(allowed.iter().filter_map(unasked::json_pattern_of));
    }

    for pattern in patterns {
        let condition = format!("commandRegex = '''{pattern}'''\n");
        rules += &rule("run_shell_command", "allow", &condition);
    }
    rules
}

/// Gemini does not place the cursor while its pane lacks the focus, so this goes by the input's
/// box.
fn classify(screen: &Screen) -> ScreenState {
    if screen.title.contains("Action Required") {
        return ScreenState::Dialog;
    }
    let Some((input, above)) = screen.last_box(FOOTER_LINES) else {
        return screen.state_without_input();
    };

    // The marker is `*` when all is approved, and `!` when the line would run in a shell.
    if input.starts_with('!') {
        return ScreenState::Dialog;
    }
    let Some(typed) = input.strip_prefix(['>', '*']).map(str::trim) else {
        return screen.state_without_input();
    };
    if !PLACEHOLDERS.iter().any(|text| typed.starts_with(text)) {
        return ScreenState::Draft(typed.into());
    }

    let status: Vec<&str> = above.take(STATUS_LINES).collect();
    if status.iter().any(|row| row.contains("(esc to cancel")) {
        ScreenState::Busy
    } else if status.iter().any(|row| row.ends_with("Request cancelled.")) {
        ScreenState::Interrupted
    } else {
        ScreenState::Prompt
    }
}

/// Whether the empty prompt has nothing above it but the banner and the status.
fn lacks_history(screen: &Screen) -> bool {
    let Some((_, above)) = screen.last_box(FOOTER_LINES) else {
        return false;
    };
    let above: Vec<&str> = above.collect();
    let has_messages = above.iter().any(|line| line.starts_with(['>', '✦']));

    // The start of a long answer may have left the screen, but then so has the banner.
    let has_room_left = screen.rows.last().is_some_and(|row| row.trim().is_empty());
    let has_banner = above
        .iter()
        .any(|line| BANNER_WORDS.iter().any(|words| line.contains(words)));
    (has_room_left || has_banner) && !has_messages && classify(screen) == ScreenState::Prompt
}

/// Gemini takes prompts before it has loaded a resumed conversation, and sends them without it.
fn is_loading(terminal: Terminal<'_>, screen: &Screen) -> bool {
    lacks_history(screen) && terminal.has_run_file(RESUMES_FILE)
}

fn gemini_home(env: &Environment) -> PathBuf {
    env.path_or("GEMINI_CLI_HOME", "").join(".gemini")
}

/// Whether the user has told Gemini to trust a folder. `None` if the user has said nothing.
fn user_trust(env: &Environment, dir: &Path) -> Option<bool> {
    if env.text("GEMINI_RESTRICTED_MODE") == Some("true") {
        return Some(false);
    }
    if let Some(forced) = env.text(TRUST_VARIABLE).and_then(|text| text.parse().ok()) {
        return Some(forced);
    }
    let settings = config::read_json(&gemini_home(env).join("settings.json")).unwrap_or_default();
    if settings["security"]["folderTrust"]["enabled"] == false {
        return Some(true);
    }

    let file = env
        .path("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        .unwrap_or_else(|| gemini_home(env).join("trustedFolders.json"));
    gemini_family::folder_trust(&file, dir)
}

fn policy_paths_in(settings_file: &Path) -> Result<Vec<PathBuf>> {
    let settings = config::read_json(settings_file)?;
    Ok(config::strings(&settings["policyPaths"])
        .map(PathBuf::from)
        .collect())
}

/// The policy files that Gemini loads if it is given no `--policy`. That option replaces them, so
/// desk must name them again when it adds its own.
fn default_policies(env: &Environment, dir: &Path) -> Result<Vec<PathBuf>> {
    let system = env
        .path("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        .unwrap_or(system::settings_folder("gemini-cli", "GeminiCli").join("settings.json"));
    let defaults = env
        .path("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or_else(|| system.with_file_name("system-defaults.json"));
    let mut policies = Vec::new();
    for file in [defaults, gemini_home(env).join("settings.json"), system] {
        policies.extend(policy_paths_in(&file)?);
    }

    let trust = user_trust(env, dir);
    if trust != Some(false) {
        let of_project = policy_paths_in(&dir.join(".gemini/settings.json"))?;
        // Naming the folder's policies would load them before the user has agreed, and leaving them
        // out could drop a restriction.
        if trust.is_none() && !of_project.is_empty() {
            return Err(Error::refused(
                "this folder names policies, and is not trusted yet",
            ));
        }
        policies.extend(of_project);
    }

    if policies.is_empty() {
        policies.push(gemini_home(env).join("policies"));
    }
    Ok(policies)
}

/// Adds desk's policy to the user's. If those cannot be found, it reports that and adds none.
fn add_policy(setup: &mut TerminalSetup<'_>) -> Result<()> {
    let mut policies = Vec::new();
    if setup.option_values(&["--policy"]).is_empty() {
        match default_policies(&setup.env, setup.dir) {
            Ok(defaults) => policies = defaults,
            Err(error) => {
                setup
                    .home
                    .report(&error.hint("Gemini will ask before it reads or posts"));
                return Ok(());
            }
        }
    }

    policies.push(setup.files.save("policy.toml", &policy(setup))?);
    for path in policies {
        setup.add_option("--policy", path);
    }
    Ok(())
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
                classify,
                expands_at_signs: true,
                is_loading,
                may_miss_enter: true,
                auto_answer,
            }),
            expense: record::expense,
            failure: record::failure,
            ..Facts::PLAIN
        }
    }

    fn trusts(&self, setup: &HeadlessSetup<'_>) -> bool {
        user_trust(&setup.env, setup.dir) == Some(true)
    }

    /// In a folder that it does not trust, Gemini starts no MCP server and accepts no edits. So
    /// desk lets Gemini trust a folder that has nothing to run, unless the user has said otherwise.
    ///
    /// A sandboxed worktree is not trusted in that way. A command could make its GEMINI.md a link
    /// to a secret key, and Gemini would read that from outside the sandbox.
    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        let is_refused = !setup.is_trusted && user_trust(&setup.env, setup.dir) == Some(false);
        let is_trusted = !is_refused && !setup.ignores_folder_settings();
        setup.env.set(TRUST_VARIABLE, is_trusted.to_string());
        if !is_trusted {
            setup.modes.editing = &[];
        }
        if let Some(wrappers) = &mut setup.wrappers {
            enter_sandbox(wrappers, &mut setup.env);
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        let home = gemini_home(&setup.env);
        setup
            .files
            .save(record::HOME_FILE, &home.to_string_lossy())?;
        if setup.has_any(&["-r", "--resume"]) {
            setup.files.save(RESUMES_FILE, "")?;
        }
        gemini_family::accept_edits(setup, "auto_edit");
        if let Some(wrappers) = &mut setup.wrappers {
            enter_sandbox(wrappers, &mut setup.env);
            setup.env.set(TRUST_VARIABLE, "false");
            if setup.is_proven {
                setup.files.save(AUTO_ANSWER_FILE, "")?;
            }
        }
        add_policy(setup)
    }

    fn can_resume(&self, conversation: &Resumable) -> bool {
        let path = conversation.record.as_deref();
        !path.is_some_and(record::is_empty_conversation)
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        gemini_family::resume(setup, conversation);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        record::resumable(terminal)
    }

    async fn typed_at(&self, terminal: Terminal<'_>) -> Option<Timestamp> {
        record::typed_at(terminal)
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        record::own_chats(terminal).unwrap_or_default()
    }

    async fn conversation(&self, terminal: Terminal<'_>) -> Option<String> {
        record::conversation(terminal)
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
            (
                "⠦ Thinking... (esc to cancel, 1s)",
                empty,
                ScreenState::Busy,
            ),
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
