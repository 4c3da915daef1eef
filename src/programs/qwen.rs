//! Qwen Code. Its terminal takes prompts from a file that it watches, and hooks report on it.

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
use crate::terminal::screen::{Screen, ScreenState};
use crate::terminal::{Terminal, tmux};

const INTERFACE: Interface = Interface {
    expands_at_signs: true,
    auto_answer,
    ..Interface::of(classify)
};

const INPUT_FILE: &str = "input.jsonl";

/// Names the settings that rank below all of the user's. Their hooks run beside the user's.
const DEFAULTS_VARIABLE: &str = "QWEN_CODE_SYSTEM_DEFAULTS_PATH";
const TRUST_VARIABLE: &str = "QWEN_CODE_TRUSTED_FOLDERS_PATH";

const EVENTS: [&str; 7] = [
    "SessionStart",
    "PostCompact",
    "UserPromptSubmit",
    "PermissionRequest",
    "PostToolUse",
    "Stop",
    "StopFailure",
];

/// An idle Qwen checks its input file twice a second.
const INPUT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Qwen;

fn classify(screen: &Screen) -> ScreenState {
    let Some((input, mut above)) = screen.last_box(5) else {
        return screen.state_without_input();
    };

    // The marker is `*` when all is approved, and `!` when the line would run in a shell.
    if input.starts_with('!') {
        return ScreenState::Dialog;
    }
    let Some(typed) = input.strip_prefix(['>', '*']) else {
        return screen.state_without_input();
    };

    let status = above.next().unwrap_or_default();
    if status.contains("esc to cancel") {
        return ScreenState::Busy;
    }
    match typed.trim() {
        "" | "Type your message or @path/to/file" => ScreenState::Prompt,
        draft => ScreenState::Draft(draft.into()),
    }
}

/// Qwen offers to start the MCP servers that a folder names. They would run outside the sandbox.
fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    let options = [
        "3. Reject (esc)",
        "2. Approve all pending servers in this workspace",
        "› 1. Approve this server",
    ];
    let is_offered = screen.last_lines().take(options.len()).eq(options);
    is_offered.then_some(DialogAnswer::Decline)
}

fn system_file(env: &Environment) -> PathBuf {
    let usual = system::settings_folder("qwen-code", "QwenCode").join("settings.json");
    env.path("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap_or(usual)
}

/// The machine's own default settings, with `more` added.
fn defaults_with(env: &Environment, more: Value) -> Result<String> {
    let file = env
        .path(DEFAULTS_VARIABLE)
        .unwrap_or_else(|| system_file(env).with_file_name("system-defaults.json"));
    let mut settings = config::read_json(&file)?;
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

/// Has Qwen leave out the settings of a worktree, and returns the defaults that go with that.
fn distrust_worktree(
    home: &Home,
    wrappers: &SandboxWrappers,
    env: &mut Environment,
) -> Result<Value> {
    set_trust(home, env, &wrappers.member.dir(), "DO_NOT_TRUST")?;

    let checkout = config::read_json(&wrappers.member.team.repository.join(".qwen/settings.json"))?;
    let denied: Vec<&str> = config::strings(&checkout["permissions"]["deny"]).collect();
    // A rule that denies the tool would also deny `curl`, even for the agent's own server.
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
    let system = config::read_json(&system_file(&setup.env))?;
    Ok([project, user, system]
        .iter()
        .any(|settings| config::strings(&settings["permissions"]["ask"]).count() > 0))
}

/// Fails unless Qwen is idle, and would take a line as a prompt. A draft stays as it is.
async fn require_idle(hooked: &HookedTerminal<'_>) -> Result<(), Obstacle> {
    let terminal = hooked.terminal;
    let screen = tmux::require_screen(terminal.pane).await?;
    let state = match INTERFACE.state_of(terminal, &screen) {
        // No hook runs when the user interrupts a turn.
        ScreenState::Prompt | ScreenState::Draft(_) if hooked.state.phase == RunPhase::Working => {
            ScreenState::Interrupted
        }
        ScreenState::Draft(_) => ScreenState::Prompt,
        state => state,
    };
    require_prompt(terminal, &state)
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
                unread_notes: &["QWEN.md", "AGENTS.md"],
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
            gemini_family::catch_commands(wrappers, &mut setup.env);
        }
        if setup.ignores_folder_settings() {
            ignore_folder_settings(setup)?;
        } else if setup.is_trusted {
            set_trust(setup.home, &mut setup.env, setup.dir, "TRUST_FOLDER")?;
        }

        // desk must not answer requests from `permissions.ask` rules, and cannot tell them apart.
        setup.modes.checks_paths = !has_ask_rules(setup)?;
        if !setup.role.is_empty() {
            setup
                .arguments
                .push(format!("--append-system-prompt={}", setup.role));
            setup.has_role = true;
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        // A Qwen that the model starts from its shell inherits these hooks, and must not report.
        let report = setup.hook_command(HookPurpose::ReportEvent);
        let command = format!("[ -n \"$QWEN_CODE\" ] || {report}");

        let mut defaults = json!({});
        let mut events = Vec::from(EVENTS);
        if let Some(wrappers) = &mut setup.wrappers {
            gemini_family::catch_commands(wrappers, &mut setup.env);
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
        if setup.option(&["--input-file"]).is_empty() {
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
        let line = INTERFACE.line(&delivery.prompt);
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
