//! Qwen Code. Its terminal takes prompts from a file that it watches, and hooks report on it.
//!
//! desk gives Qwen its hooks and other settings as "system defaults", the lowest layer of Qwen's
//! settings. A variable names that layer's file, so none of the user's files is changed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::config::{self, merge};
use super::program::{DeliveryMethod, Facts, Program, RouteFacts};
use super::setup::HookPurpose;
use super::{HeadlessSetup, Modes, TerminalSetup, gemini_family, records};
use crate::Result;
use crate::environment::Environment;
use crate::platform::system;
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::sandbox::SandboxWrappers;
use crate::store::{Home, RunPhase};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::interface::{AUTO_ANSWER_FILE, DialogAnswer, Interface, require_prompt};
use crate::terminal::screen::{Screen, ScreenState, without_layout};
use crate::terminal::{Terminal, tmux};

const INTERFACE: Interface = Interface {
    expands_at_signs: true,
    auto_answer,
    ..Interface::new(classify)
};

/// The per-run file that Qwen watches. Each line that desk appends to it submits a prompt.
const INPUT_FILE: &str = "input.jsonl";

/// Names the file of system defaults. Those rank below all of the user's settings, and their hooks
/// run beside the user's.
const DEFAULTS_VARIABLE: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
/// Names the file that says which folders Qwen trusts.
const TRUST_VARIABLE: &str = "QWEN_CODE_TRUSTED_FOLDERS_PATH";

/// How many lines the status of a turn may wrap over.
const STATUS_LINES: usize = 3;

/// The events for which a terminal runs `desk hook`.
const HOOK_EVENTS: [&str; 7] = [
    "SessionStart",
    "PostCompact",
    "UserPromptSubmit",
    "PermissionRequest",
    "PostToolUse",
    "Stop",
    "StopFailure",
];

/// How long desk waits for Qwen to start a turn from a line in [`INPUT_FILE`], before it reports
/// the prompt as not taken. desk writes there only while Qwen is idle, and an idle Qwen checks the
/// file twice a second. So this limit is reached only if something is wrong.
const INPUT_TIMEOUT: Duration = Duration::from_secs(120);

/// How many lines can follow the input box. A box with more below it is not the input.
const FOOTER_LINES: usize = 5;

pub struct Qwen;

fn classify(screen: &Screen) -> ScreenState {
    let Some((input, above)) = screen.last_box(FOOTER_LINES) else {
        return screen.state_without_input();
    };

    // The marker is `*` when all is approved, and `!` when the line would run in a shell.
    if input.starts_with('!') {
        return ScreenState::Dialog;
    }
    let Some(typed) = input.strip_prefix(['>', '*']) else {
        return screen.state_without_input();
    };

    if shows_turn(above) {
        return ScreenState::Busy;
    }
    match typed.trim() {
        "" | "Type your message or @path/to/file" => ScreenState::Prompt,
        draft => ScreenState::Draft(draft.into()),
    }
}

/// Whether the lines above the input, from the nearest up, say that a turn is under way. Qwen picks
/// a random phrase for that line, and a long one makes the hint after it wrap.
fn shows_turn<'a>(above: impl Iterator<Item = &'a str>) -> bool {
    let mut lines: Vec<&str> = above.take(STATUS_LINES).collect();
    if lines
        .first()
        .is_some_and(|line| line.contains("esc to cancel"))
    {
        return true;
    }
    lines.reverse();
    without_layout(&lines.concat()).ends_with("esctocancel)")
}

/// Declines Qwen's offer to start the MCP servers that a folder names, because they would run
/// outside the sandbox. The options are listed from the bottom of the screen up.
fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    let options = [
        "3. Reject (esc)",
        "2. Approve all pending servers in this workspace",
        "› 1. Approve this server",
    ];
    let is_offered = screen.last_lines().take(options.len()).eq(options);
    is_offered.then_some(DialogAnswer::Decline)
}

fn system_settings_file(env: &Environment) -> PathBuf {
    let usual = system::settings_folder("qwen-code", "QwenCode").join("settings.json");
    env.path("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap_or(usual)
}

fn system_defaults_file(env: &Environment) -> PathBuf {
    env.path(DEFAULTS_VARIABLE)
        .unwrap_or_else(|| system_settings_file(env).with_file_name("system-defaults.json"))
}

/// The machine's own default settings, with `more` added.
fn defaults_with(env: &Environment, more: Value) -> Result<String> {
    let mut settings = config::read_json(&system_defaults_file(env))?;
    merge(&mut settings, more);
    Ok(settings.to_string())
}

fn user_settings(env: &Environment) -> Result<Value> {
    config::read_json(&env.path_or("QWEN_HOME", ".qwen").join("settings.json"))
}

/// Replaces the user's rules of trust with one rule for `dir`.
fn set_trust(home: &Home, env: &mut Environment, dir: &Path, rule: &str) -> Result<()> {
    let rules = json!({ dir.to_string_lossy(): rule });
    let file = home.save_for_agents(&rules.to_string(), "json")?;
    env.set(TRUST_VARIABLE, file);
    Ok(())
}

/// Marks a worktree as untrusted, so that Qwen leaves out the settings that a command could write
/// there. Returns the system defaults that go with that. They turn on Qwen's check of trust, keep
/// the deny rules of the user's own checkout, and turn off `web_fetch` unless the network is open.
fn distrust_worktree(
    home: &Home,
    wrappers: &SandboxWrappers,
    env: &mut Environment,
) -> Result<Value> {
    set_trust(home, env, &wrappers.member.dir(), "DO_NOT_TRUST")?;

    let checkout = config::read_json(&wrappers.member.team.repository.join(".qwen/settings.json"))?;
    let denied: Vec<&str> = config::strings(&checkout["permissions"]["deny"]).collect();
    // The `web_fetch` tool runs outside the sandbox, so it must be off while the network is
    // restricted. It is disabled and not denied, because Qwen applies a deny rule for `web_fetch`
    // to `curl` in a shell too. The agent could then not even reach a server that it has started
    // itself.
    let disabled: &[&str] = if wrappers.is_network_open() {
        &[]
    } else {
        &["web_fetch"]
    };
    Ok(json!({
        "security": {"folderTrust": {"enabled": true}},
        "permissions": {"deny": denied},
        "tools": {"disabled": disabled},
    }))
}

/// Makes a headless Qwen leave out its folder's own settings. In a sandboxed worktree, this also
/// adds a hook that refuses paths outside the worktree. Qwen tells its model why a hook has
/// refused, whereas a refusal over ACP ends its turn.
fn ignore_folder_settings(setup: &mut HeadlessSetup<'_>) -> Result<()> {
    let defaults = match &setup.wrappers {
        Some(wrappers) => {
            let mut defaults = distrust_worktree(setup.home, wrappers, &mut setup.env)?;
            let hook = json!({"type": "command", "command": wrappers.hook_command()?});
            defaults["hooks"]["PermissionRequest"] = json!([{"hooks": [hook]}]);
            defaults
        }
        None => json!({"security": {"folderTrust": {"enabled": true}}}),
    };
    let defaults = defaults_with(&setup.env, defaults)?;
    let file = setup.home.save_for_agents(&defaults, "json")?;
    setup.env.set(DEFAULTS_VARIABLE, file);
    Ok(())
}

/// Whether the user's, the machine's or the project's settings have a `permissions.ask` rule.
fn has_ask_rules(setup: &HeadlessSetup<'_>) -> Result<bool> {
    let folder = setup.checkout.as_deref().unwrap_or(setup.dir);
    let project = config::read_json(&folder.join(".qwen/settings.json"))?;
    let user = user_settings(&setup.env)?;
    let system = config::read_json(&system_settings_file(&setup.env))?;
    let defaults = config::read_json(&system_defaults_file(&setup.env))?;
    Ok([project, user, system, defaults]
        .iter()
        .any(|settings| config::strings(&settings["permissions"]["ask"]).count() > 0))
}

/// Fails unless Qwen is idle, and would take a line of its input file as a prompt.
async fn require_idle(hooked: &HookedTerminal<'_>) -> Result<(), Obstacle> {
    let terminal = hooked.terminal;
    let screen = tmux::require_screen(terminal.pane).await?;
    let state = INTERFACE.state_of(terminal, &screen);
    if !matches!(state, ScreenState::Prompt | ScreenState::Draft(_)) {
        return require_prompt(terminal, &state);
    }

    // No hook runs when the user interrupts a turn. So if the screen shows no turn while the hooks
    // still report one, that turn was interrupted.
    if hooked.state.phase == RunPhase::Working {
        return require_prompt(terminal, &ScreenState::Interrupted);
    }
    // A draft is no obstacle, because a prompt from the file leaves the input line as it is.
    Ok(())
}

/// Passes the agent's role on Qwen's command line.
fn add_role_to_system_prompt(setup: &mut HeadlessSetup<'_>) {
    if setup.role.is_empty() {
        return;
    }
    let argument = format!("--append-system-prompt={}", setup.role);
    setup.arguments.push(argument);
    setup.is_role_in_system_prompt = true;
}

#[async_trait]
impl Program for Qwen {
    fn facts(&self) -> Facts {
        Facts {
            provider: "qwen",
            title: "Qwen Code",
            commands: &["qwen"],
            login: "qwen",
            shell_marker: Some("QWEN_CODE"),
            // Its mode `auto-edit` also writes outside the folder unasked, so desk checks paths.
            modes: Modes {
                editing: &["default"],
                sandboxed: &["default"],
                ..Facts::PLAIN.modes
            },
            route: Some(RouteFacts {
                tested_headless: "0.24.4",
                tested_terminal: "0.24.4",
                reports_each_command: true,
                starts_servers: true,
                unread_notes: &["QWEN.md", "AGENTS.md", ".qwen/QWEN.local.md", ".qwen/rules"],
            }),
            folder_files: &[".qwen", ".mcp.json", ".env"],
            interface: Some(INTERFACE),
            expense: |line| {
                let tokens = line["usageMetadata"]["totalTokenCount"].as_u64()?;
                records::expense(line, &line["uuid"], tokens)
            },
            ..Facts::PLAIN
        }
    }

    fn trusts(&self, HeadlessSetup { dir, env, .. }: &HeadlessSetup<'_>) -> bool {
        let settings = user_settings(env).unwrap_or_default();
        if settings["security"]["folderTrust"]["enabled"] == false {
            return true;
        }
        let file = env.path(TRUST_VARIABLE).unwrap_or_else(|| {
            env.path_or("QWEN_HOME", ".qwen")
                .join("trustedFolders.json")
        });
        gemini_family::folder_trust(&file, dir) == Some(true)
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        if let Some(wrappers) = &mut setup.wrappers {
            gemini_family::send_commands_to_sandbox(wrappers, &mut setup.env);
        }
        if setup.ignores_folder_settings() {
            ignore_folder_settings(setup)?;
        } else if setup.is_trusted {
            // The user has told desk to trust the folder, and Qwen may not know of that.
            set_trust(setup.home, &mut setup.env, setup.dir, "TRUST_FOLDER")?;
        }

        // A `permissions.ask` rule means that the user wants to be asked. A request does not say
        // whether such a rule caused it, so if there are any, desk's path check approves nothing.
        setup.modes.checks_paths = !has_ask_rules(setup)?;
        add_role_to_system_prompt(setup);
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        // A Qwen that the model starts from its shell inherits these hooks, and must not report.
        let report = setup.hook_command(HookPurpose::ReportEvent);
        let command = format!("[ -n \"$QWEN_CODE\" ] || {report}");

        let mut defaults = json!({});
        let mut events = Vec::from(HOOK_EVENTS);
        if let Some(wrappers) = &mut setup.wrappers {
            gemini_family::send_commands_to_sandbox(wrappers, &mut setup.env);
            defaults = distrust_worktree(setup.home, wrappers, &mut setup.env)?;
            setup.files.save(AUTO_ANSWER_FILE, "")?;
            // Qwen runs some commands and reads some files with no request for permission.
            events.push("PreToolUse");
        }
        for event in events {
            defaults["hooks"][event] =
                json!([{"hooks": [{"type": "command", "command": command}]}]);
        }
        let defaults = defaults_with(&setup.env, defaults)?;
        let file = setup.files.save("defaults.json", &defaults)?;
        setup.env.set(DEFAULTS_VARIABLE, file);

        gemini_family::accept_edits(setup, "auto-edit");
        if setup.option_values(&["--input-file"]).is_empty() {
            setup.add_option("--input-file", setup.files.save(INPUT_FILE, "")?);
        }
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        gemini_family::resume(setup, conversation);
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        let Some(hooked) = HookedTerminal::find(terminal, INTERFACE).await? else {
            return Ok(DeliveryMethod::Typing);
        };
        // The user has given Qwen another input file.
        if !hooked.files.has(INPUT_FILE) {
            return Ok(DeliveryMethod::Typing);
        }
        // During a turn, a hook that waits after a tool call can take the prompt. With no such
        // hook, the prompt goes through the input file.
        if hooked.connect_mid_turn().await.is_err() {
            require_idle(&hooked).await?;
        }
        Ok(DeliveryMethod::Direct)
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let hooked = HookedTerminal::require(terminal)?;
        if let Ok(hook) = hooked.connect_mid_turn().await {
            hooks::hand_over(hook, delivery).await?;
            return Ok(Outcome::Delivered);
        }

        require_idle(&hooked).await?;
        let line = INTERFACE.literal_line(&delivery.prompt);
        let command = json!({"type": "submit", "text": line});
        if let Err(error) = hooked.files.append(INPUT_FILE, &format!("{command}\n")) {
            return Ok(Outcome::Failed(error.one_line()));
        }
        Ok(hooked.await_prompt(INPUT_TIMEOUT, &line).await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn screens_are_classified() {
        let rule = "─".repeat(20);
        let empty = ">   Type your message or @path/to/file";
        for (above, line, expected) in [
            ("◆ ok", empty, ScreenState::Prompt),
            (". Thinking… (1s · esc to cancel)", empty, ScreenState::Busy),
            (
                ". A long phrase… (1s · esc to\n    cancel)",
                empty,
                ScreenState::Busy,
            ),
            ("(1s · esc to cancel)\n◆ ok", empty, ScreenState::Prompt),
            ("", "> half \u{200b}", ScreenState::Draft("half".into())),
            (
                "",
                "!   Type your message or @path/to/file",
                ScreenState::Dialog,
            ),
            ("", "│ › 1. Trust folder\n│   2. No", ScreenState::Dialog),
        ] {
            let screen = Screen::sketch(&format!("{above}\n{rule}\n{line}\n{rule}\n  ➜ project"));
            assert_eq!(classify(&screen), expected, "{line}");
        }
    }
}
