//! Qwen Code. Its terminal takes prompts from a file that it watches, and hooks report on it.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::config::{self, merge};
use super::program::{Facts, Program, DeliveryMethod};
use super::records;
use super::route::RouteFacts;
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::Result;
use crate::environment::Environment;
use crate::platform::system;
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::sandbox::Entrance;
use crate::store::{Home, RunPhase};
use crate::terminal::interface::{AUTO_ANSWER_FILE, DialogAnswer};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::screen::{ScreenState, Screen};
use crate::terminal::interface::{Interface, require_prompt};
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

/// An idle Qwen looks at its input file twice a second.
const INPUT_PATIENCE: Duration = Duration::from_secs(120);

pub struct Qwen;

fn classify(screen: &Screen) -> ScreenState {
    let Some((line, mut above)) = screen.last_box(5) else {
        return screen.state_without_input();
    };
    // The marker is `*` when all is approved, and `!` when the line would run in a shell.
    match line.strip_prefix(['>', '*']).map(str::trim) {
        None if line.starts_with('!') => ScreenState::Dialog,
        None => screen.state_without_input(),
        Some(_)
            if above
                .next()
                .is_some_and(|row| row.contains("esc to cancel")) =>
        {
            ScreenState::Busy
        }
        Some("" | "Type your message or @path/to/file") => ScreenState::Prompt,
        Some(typed) => ScreenState::Draft(typed.into()),
    }
}

/// Qwen offers to start the MCP servers that a folder names. They would run outside the sandbox.
fn auto_answer(screen: &Screen) -> Option<DialogAnswer> {
    let options = [
        "3. Reject (esc)",
        "2. Approve all pending servers in this workspace",
        "› 1. Approve this server",
    ];
    screen
        .last_lines()
        .take(options.len())
        .eq(options)
        .then_some(DialogAnswer::Decline)
}

fn system_file(env: &Environment) -> PathBuf {
    let usual = system::settings_folder("qwen-code", "QwenCode").join("settings.json");
    env.path("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap_or(usual)
}

/// The machine's own default settings, with `more` added.
fn defaults_with(env: &Environment, more: Value) -> Result<String> {
    let beside = || system_file(env).with_file_name("system-defaults.json");
    let mut settings = config::read_json(&env.path(DEFAULTS_VARIABLE).unwrap_or_else(beside))?;
    merge(&mut settings, more);
    Ok(settings.to_string())
}

fn user_settings(env: &Environment) -> Result<Value> {
    config::read_json(&env.path_or("QWEN_HOME", ".qwen").join("settings.json"))
}

/// Has Qwen leave out the settings of a worktree, and returns the defaults that go with that.
fn guard_folder(home: &Home, entrance: &Entrance, env: &mut Environment) -> Result<Value> {
    let rule = json!({ entrance.member.dir().to_string_lossy(): "DO_NOT_TRUST" });
    env.set(
        TRUST_VARIABLE,
        home.save_for_agents(&rule.to_string(), "json")?,
    );
    let checkout = config::read_json(&entrance.member.team.repository.join(".qwen/settings.json"))?;
    let denied = Vec::from_iter(config::strings(&checkout["permissions"]["deny"]));
    // A rule that denies the tool would also deny `curl`, even for the agent's own server.
    let disabled: &[&str] = if entrance.is_network_open() {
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

/// Fails unless Qwen is idle, and would take a line as a prompt. A draft stays as it is.
async fn require_idle(
    HookedTerminal {
        terminal, state, ..
    }: &HookedTerminal<'_>,
) -> Result<(), Obstacle> {
    let screen = tmux::require_screen(terminal.pane).await?;
    let scene = match INTERFACE.state_of(*terminal, &screen) {
        // No hook runs when the user interrupts a turn.
        ScreenState::Prompt | ScreenState::Draft(_) if state.phase == RunPhase::Working => ScreenState::Interrupted,
        ScreenState::Draft(_) => ScreenState::Prompt,
        scene => scene,
    };
    require_prompt(*terminal, &scene)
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
            // Its mode `auto-edit` also writes outside the folder unasked, so we check paths.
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
        let is_off = |settings: Value| settings["security"]["folderTrust"]["enabled"] == false;
        let usual = || {
            env.path_or("QWEN_HOME", ".qwen")
                .join("trustedFolders.json")
        };
        user_settings(env).is_ok_and(is_off)
            || config::folder_rule(&env.path(TRUST_VARIABLE).unwrap_or_else(usual), dir)
                == Some(true)
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        if let Some(entrance) = &mut setup.entrance {
            super::gemini::catch_commands(entrance, &mut setup.env);
        }
        if setup.has_untrusted_files() || setup.is_untrusted_worktree() {
            let guarded = match &setup.entrance {
                Some(entrance) => {
                    let mut guarded = guard_folder(setup.home, entrance, &mut setup.env)?;
                    let hook = json!({"type": "command", "command": entrance.hook_command()?});
                    guarded["hooks"]["PermissionRequest"] = json!([{"hooks": [hook]}]);
                    guarded
                }
                None => json!({"security": {"folderTrust": {"enabled": true}}}),
            };
            let file = setup
                .home
                .save_for_agents(&defaults_with(&setup.env, guarded)?, "json")?;
            setup.env.set(DEFAULTS_VARIABLE, file);
        } else if setup.is_trusted {
            let rule = json!({ setup.dir.to_string_lossy(): "TRUST_FOLDER" });
            setup.env.set(
                TRUST_VARIABLE,
                setup.home.save_for_agents(&rule.to_string(), "json")?,
            );
        }
        // We must not answer requests from `permissions.ask` rules, and cannot tell them apart.
        let folder = setup.checkout.as_deref().unwrap_or(setup.dir);
        let project = config::read_json(&folder.join(".qwen/settings.json"))?;
        let all = [
            user_settings(&setup.env)?,
            config::read_json(&system_file(&setup.env))?,
            project,
        ];
        setup.modes.checks_paths = all
            .iter()
            .all(|settings| config::strings(&settings["permissions"]["ask"]).count() == 0);
        if !setup.role.is_empty() {
            setup
                .arguments
                .push(format!("--append-system-prompt={}", setup.role));
            setup.has_role = true;
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        // A Qwen that the model starts from its shell inherits our hooks, and must not report.
        let command = format!("[ -n \"$QWEN_CODE\" ] || {}", setup.hook_command(true));
        let mut ours = json!({});
        let mut events = Vec::from(EVENTS);
        if let Some(entrance) = &mut setup.entrance {
            super::gemini::catch_commands(entrance, &mut setup.env);
            ours = guard_folder(setup.home, entrance, &mut setup.env)?;
            setup.files.save(AUTO_ANSWER_FILE, "")?;
            // Qwen runs some commands and reads some files with no request for permission.
            events.push("PreToolUse");
        }
        for event in events {
            ours["hooks"][event] = json!([{"hooks": [{"type": "command", "command": command}]}]);
        }
        let file = setup
            .files
            .save("defaults.json", &defaults_with(&setup.env, ours)?)?;
        setup.env.set(DEFAULTS_VARIABLE, file);
        super::gemini::accept_edits(setup, "auto-edit");
        if setup.option(&["--input-file"]).is_empty() {
            setup.add_option("--input-file", setup.files.save(INPUT_FILE, "")?);
        }
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        super::gemini::resume(setup, conversation);
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        match HookedTerminal::find(terminal, INTERFACE)
            .await?
            .filter(|hooked| hooked.files.has(INPUT_FILE))
        {
            Some(hooked) if hooked.mid_turn().await.is_ok() => Ok(DeliveryMethod::Direct),
            Some(hooked) => require_idle(&hooked).await.map(|()| DeliveryMethod::Direct),
            None => Ok(DeliveryMethod::Typing),
        }
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let hooked = HookedTerminal::require(terminal)?;
        if let Ok(hook) = hooked.mid_turn().await {
            return hooks::hand_over(hook, delivery)
                .await
                .map(|()| Outcome::Delivered);
        }
        require_idle(&hooked).await?;
        let line = INTERFACE.line(&delivery.prompt);
        let command = json!({"type": "submit", "text": line});
        Ok(
            match hooked.files.append(INPUT_FILE, &format!("{command}\n")) {
                Ok(()) => hooked.await_prompt(INPUT_PATIENCE, &line).await,
                Err(error) => Outcome::Failed(error.one_line()),
            },
        )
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
            ("", "!   Type your message or @path/to/file", ScreenState::Dialog),
            ("", "│ › 1. Trust folder\n│   2. No", ScreenState::Dialog),
        ] {
            let screen = Screen::sketch(&format!("{above}\n{rule}\n{line}\n{rule}\n  ➜ project"));
            assert_eq!(classify(&screen), expected, "{line}");
        }
    }
}
