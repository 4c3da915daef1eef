//! Claude Code. Its terminal is reached through hooks, with no keystrokes.
//!
//! When a turn ends, Claude starts `desk hook` in the background. That waits for one prompt, prints
//! it and exits 2, which starts a turn. During a turn, a hook after each tool call takes the prompt.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::config::{self, merge};
use super::program::{Facts, Program, DeliveryMethod};
use super::records;
use super::route::RouteFacts;
use super::setup::is_listed;
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::environment::{Environment, checkout_of, checkouts_of};
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::Ending;
use crate::protocol::api::operations::{Offered, offered};
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::protocol::{Pane, Via};
use crate::sandbox::Entrance;
use crate::store::{RunPhase, RunState, Socket};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::screen::{ScreenState, Screen};
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::{Terminal, PICKUP_TIMEOUT, tmux};
use crate::{Error, Result};

/// Claude stops listening to hooks that wake it in quick succession. It accepts this pace.
pub const WAKE_GAP: Duration = Duration::from_millis(3500);

/// Claude ends a hook after this long. Three weeks still fit its 32-bit timer.
const HOOK_SECONDS: u32 = 21 * 24 * 3600;

/// The events after which Claude is idle, and the others that we need to know of.
const IDLE_EVENTS: [&str; 3] = ["SessionStart", "Stop", "StopFailure"];
const TURN_EVENTS: [&str; 2] = ["UserPromptSubmit", "PostToolUse"];

/// The options that take no value, and those that take any number. Any other takes one.
const SWITCHES: &str = "-c --continue --fork-session --verbose --ide --chrome --no-chrome --bare \
    --dangerously-skip-permissions --allow-dangerously-skip-permissions --strict-mcp-config \
    --disable-slash-commands";
const LISTS: &str = "--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools \
    --mcp-config --tools --betas";

const PROJECT_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// With the folder among the additional ones, this keeps its CLAUDE.md when its settings are left out.
const KEEPS_NOTES: &str = "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD";

pub struct Claude;

/// What a file of settings denies, and what it has Claude ask about.
fn restrictions(settings: &Value) -> Value {
    let rules = |key: &str| Vec::from_iter(config::strings(&settings["permissions"][key]));
    json!({"permissions": {"deny": rules("deny"), "ask": rules("ask")}})
}

/// The restrictions of the user's own checkout. A worktree lacks them if git ignores their file.
fn restrictions_in(checkout: &Path) -> Result<Value> {
    let mut settings = json!({});
    for name in PROJECT_SETTINGS {
        merge(
            &mut settings,
            restrictions(&config::read_json(&checkout.join(name))?),
        );
    }
    Ok(settings)
}

/// Sends its commands into the sandbox, and returns the settings that keep its own tools in the worktree.
fn enter_sandbox(entrance: &Entrance, env: &mut Environment) -> Value {
    entrance.catch_git(env);
    let shell = entrance.shell();
    let shared = entrance.shared_folder();
    env.set("CLAUDE_CODE_SHELL", &shell);
    env.set("CLAUDE_CODE_TMPDIR", &shared);
    env.set(KEEPS_NOTES, "1");
    let denied: &[&str] = if entrance.is_network_open() {
        &[]
    } else {
        &["WebFetch"]
    };
    json!({
        // The user's own `env` setting would win over the variables above.
        "env": {
            "CLAUDE_CODE_SHELL": shell.to_string_lossy(),
            "CLAUDE_CODE_TMPDIR": shared.to_string_lossy(),
            "PATH": env.text("PATH"),
        },
        "permissions": {
            "blockReadsOutsideWorkingDirectories": true,
            "blockWritesOutsideWorkingDirectories": true,
            // The model's provider does the searching.
            "allow": ["WebSearch"],
            "deny": denied,
        },
        // Its own sandbox cannot start inside ours.
        "sandbox": {"enabled": false},
    })
}

/// Whether the user's own settings choose the mode that a session starts in.
fn has_own_mode(env: &Environment) -> Result<bool> {
    let settings = config::read_json(
        &env.path_or("CLAUDE_CONFIG_DIR", ".claude")
            .join("settings.json"),
    )?;
    Ok(settings["permissions"]["defaultMode"].is_string())
}

fn classify(screen: &Screen) -> ScreenState {
    let mut last_turn = screen
        .above_cursor()
        .iter()
        .rev()
        .filter(|row| !row.trim().is_empty());
    match screen.state_at_marker() {
        ScreenState::Prompt if screen.shows_interrupt_hint(3) => ScreenState::Busy,
        ScreenState::Prompt
            if last_turn
                .nth(1)
                .is_some_and(|row| row.contains("Interrupted · ")) =>
        {
            ScreenState::Interrupted
        }
        // In this mode Claude runs the line in a shell.
        ScreenState::Unknown
            if screen
                .last_box(4)
                .is_some_and(|(line, _)| line.starts_with('!')) =>
        {
            ScreenState::Draft("!".into())
        }
        scene => scene,
    }
}

fn require_listening(screen: &Screen) -> Result<(), Obstacle> {
    if screen
        .below_cursor()
        .iter()
        .any(|row| row.contains("hooks hit their wake limit"))
    {
        return Err(Obstacle::Held(
            "Claude Code has hit its wake limit, and hears nothing until you send it a prompt"
                .into(),
        ));
    }
    Ok(())
}

/// Claude's own word for what it is doing: `idle`, `busy` or `waiting`.
fn status(
    HookedTerminal {
        terminal, state, ..
    }: &HookedTerminal<'_>,
) -> Option<String> {
    let folder = state.transcript.as_ref()?.ancestors().nth(3)?;
    let file = folder.join(format!("sessions/{}.json", terminal.pane.run?.pid));
    config::read_json(&file).ok()?["status"]
        .as_str()
        .map(str::to_owned)
}

/// The hook that can take a prompt now.
async fn connect(hooked: &HookedTerminal<'_>) -> Result<(UnixStream, Socket), Obstacle> {
    let terminal = hooked.terminal;
    let status = status(hooked);
    let screen = tmux::require_screen(terminal.pane).await?;
    if status.as_deref() == Some("waiting") || classify(&screen) == ScreenState::Dialog {
        require_prompt(terminal, &ScreenState::Dialog)?;
    }
    if hooked.state.phase == RunPhase::Working {
        // No hook runs when the user interrupts a turn.
        if status.as_deref() == Some("idle") {
            require_prompt(terminal, &ScreenState::Interrupted)?;
        }
        // A wake-up would wait inside Claude, and start a turn as soon as the user pressed Esc.
        return Ok((hooked.mid_turn().await?, Socket::MidTurn));
    }
    require_listening(&screen)?;
    let hook = hooked.connect(Socket::Wake).await.ok_or_else(|| {
        let since = hooked
            .state
            .reported_at
            .duration_until(jiff::Timestamp::now());
        if since.unsigned_abs() < 4 * WAKE_GAP {
            Obstacle::Busy("it was woken a moment ago".into())
        } else {
            Obstacle::Held("its hook is not running; send it a prompt in its pane".into())
        }
    })?;
    Ok((hook, Socket::Wake))
}

fn expense(line: &Value) -> Option<Expense> {
    const COUNTS: [&str; 4] = [
        "input_tokens",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
        "output_tokens",
    ];
    let usage = line["message"]["usage"].as_object()?;
    let counts = COUNTS.iter().filter_map(|name| usage.get(*name)?.as_u64());
    records::expense(
        line,
        &line["message"]["id"],
        counts.fold(0, u64::saturating_add),
    )
}

/// Claude heeds only one `--settings`, so the user's is taken out, to be merged with ours.
fn take_settings(setup: &mut TerminalSetup<'_>) -> Result<Value> {
    let settings = match setup.take_option(&["--settings"]).pop() {
        None => json!({}),
        Some(inline) if inline.trim_start().starts_with('{') => config::parse_json(&inline)
            .map_err(|cause| Error::refused(format!("--settings is not valid JSON: {cause}")))?,
        Some(file) if Path::new(&file).exists() => config::read_json(file.as_ref())?,
        Some(file) => {
            return Err(Error::not_found(format!(
                "--settings: there is no file {file}"
            )));
        }
    };
    Ok(settings)
}

#[async_trait]
impl Program for Claude {
    fn facts(&self) -> Facts {
        Facts {
            provider: "claude-code",
            title: "Claude Code",
            commands: &["claude"],
            login: "claude",
            shell_marker: Some("CLAUDECODE"),
            adapter: Some("@agentclientprotocol/claude-agent-acp@0.117.1"),
            acp_arguments: &[],
            modes: Modes {
                editing: &["acceptEdits"],
                sandboxed: &["acceptEdits"],
                ..Facts::PLAIN.modes
            },
            route: Some(RouteFacts {
                tested_headless: "0.117.1",
                tested_terminal: "2.1.358",
                reports_each_command: true,
                starts_servers: true,
                unread_notes: &[],
            }),
            folder_files: &[
                ".claude/settings.json",
                ".claude/settings.local.json",
                ".claude/agents",
                ".claude/commands",
                ".claude/skills",
                ".mcp.json",
            ],
            expands_last_block: true,
            interface: Some(Interface {
                expands_at_signs: true,
                ..Interface::of(classify)
            }),
            expense,
            ..Facts::PLAIN
        }
    }

    /// A trusted folder covers those inside it, but no git checkout among them.
    fn trusts(&self, HeadlessSetup { dir, env, .. }: &HeadlessSetup<'_>) -> bool {
        let file = env.path_or("CLAUDE_CONFIG_DIR", "").join(".claude.json");
        let Ok(known) = config::read_json(&file) else {
            return false;
        };
        let top = checkout_of(dir).unwrap_or(Path::new("/"));
        let folders = dir.ancestors().take_while(|folder| folder.starts_with(top));
        folders
            .map(Path::to_owned)
            .chain(checkouts_of(dir))
            .any(|folder| {
                known["projects"][folder.to_string_lossy().as_ref()]["hasTrustDialogAccepted"]
                    == true
            })
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        if setup.is_policy_default && setup.checkout.is_none() && has_own_mode(&setup.env)? {
            setup.modes.editing = &[];
            setup.modes.checks_paths = false;
        }
        let mut options = json!({});
        if let Some(checkout) = &setup.checkout {
            merge(
                &mut options,
                json!({"settings": restrictions_in(checkout)?}),
            );
        }
        if let Some(entrance) = &setup.entrance {
            merge(
                &mut options,
                json!({"settings": enter_sandbox(entrance, &mut setup.env)}),
            );
        }
        if setup.has_untrusted_files() || setup.is_untrusted_worktree() {
            merge(
                &mut options,
                json!({"settingSources": ["user"], "env": {KEEPS_NOTES: "1"}}),
            );
            let folders = json!([setup.dir.to_string_lossy()]);
            setup
                .session
                .insert("additionalDirectories".into(), folders);
        }
        // The folder's restrictions still apply. In a team, those are the checkout's.
        let is_settings =
            |file: &&PathBuf| PROJECT_SETTINGS.iter().any(|name| file.ends_with(name));
        if setup.checkout.is_none() {
            for file in setup.untrusted_files.iter().filter(is_settings) {
                merge(
                    &mut options,
                    json!({"settings": restrictions(&config::read_json(file)?)}),
                );
            }
        }
        if options != json!({}) {
            setup
                .session
                .insert("_meta".into(), json!({"claudeCode": {"options": options}}));
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        let mut settings = take_settings(setup)?;
        let report = json!({"type": "command", "command": setup.hook_command(true)});
        let wait = json!({
            "type": "command",
            "command": setup.hook_command(false),
            "timeout": HOOK_SECONDS,
            "asyncRewake": true,
            "rewakeSummary": "Woken by desk",
            "rewakeMessage": "From desk:",
        });
        for event in IDLE_EVENTS {
            merge(
                &mut settings,
                json!({"hooks": {event: [{"hooks": [report, wait]}]}}),
            );
        }
        for event in TURN_EVENTS {
            merge(
                &mut settings,
                json!({"hooks": {event: [{"hooks": [report]}]}}),
            );
        }
        // A rule cannot tell a post from one that reads a file, so the hook allows those.
        let rule = |verb| format!("Bash(desk {verb}:*)");
        let rules: Vec<String> = offered(Offered::Unasked).into_iter().map(rule).collect();
        let approval = json!({"PreToolUse": [{"matcher": "Bash", "hooks": [report]}]});
        merge(
            &mut settings,
            json!({"hooks": approval, "permissions": {"allow": rules}}),
        );
        if setup.allow.is_some()
            && !setup.has_any(&["--permission-mode", "--dangerously-skip-permissions"])
        {
            setup.add_option("--permission-mode", "acceptEdits");
        }
        if let Some(entrance) = setup.entrance.clone() {
            merge(
                &mut settings,
                restrictions_in(&entrance.member.team.repository)?,
            );
            merge(&mut settings, enter_sandbox(&entrance, &mut setup.env));
            merge(
                &mut settings,
                json!({"hooks": {"PermissionRequest": [{"matcher": "Bash", "hooks": [report]}]}}),
            );
            // A hook that a command writes into the folder would run outside at once.
            setup.take_option(&["--setting-sources"]);
            setup.add_option("--setting-sources", "user");
            setup
                .arguments
                .insert(0, format!("--add-dir={}", setup.dir.display()).into());
            // With nothing of the folder's in force, there is no reason to ask whether it is trusted.
            setup.env.set("CLAUDE_CODE_SANDBOXED", "1");
        }
        let file = setup.files.save("settings.json", &settings.to_string())?;
        setup
            .arguments
            .splice(..0, ["--settings".into(), file.into()]);
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        setup.keep_options(
            "-c --continue -r --resume --session-id --fork-session",
            |option| match option {
                _ if is_listed(option, LISTS) => usize::MAX,
                _ => (!is_listed(option, SWITCHES)).into(),
            },
        );
        setup.add_option("--resume", conversation);
    }

    fn via(&self, _: &mut TerminalSetup<'_>, pane: Pane) -> Via {
        Via::Claude(pane)
    }

    /// Each subagent has a record of its own, in a folder named after the conversation's.
    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        let Some(main) = terminal
            .files()
            .ok()
            .and_then(|files| files.state()?.transcript)
        else {
            return Vec::new();
        };
        let others = main
            .with_extension("")
            .join("subagents")
            .read_dir()
            .into_iter()
            .flatten();
        let others = others.flatten().map(|entry| entry.path());
        others
            .filter(|path| path.extension().is_some_and(|it| it == "jsonl"))
            .chain([main])
            .collect()
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        match HookedTerminal::find(terminal, Interface::of(classify)).await? {
            Some(hooked) => connect(&hooked).await.map(|_| DeliveryMethod::Direct),
            None => Ok(DeliveryMethod::Typing),
        }
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let hooked = HookedTerminal::require(terminal)?;
        let (hook, socket) = connect(&hooked).await?;
        hooks::hand_over(hook, delivery).await?;
        if socket == Socket::MidTurn {
            return Ok(Outcome::Delivered);
        }
        let before = hooked.state.turn_events;
        let verdict = |now: RunState| async move {
            if now.turn_events != before {
                return Some(Outcome::Delivered);
            }
            require_listening(&tmux::screen(terminal.pane).await?)
                .err()
                .map(Outcome::from)
        };
        Ok(hooked.await_pickup(PICKUP_TIMEOUT, verdict).await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn screens_are_classified() {
        let rule = "─".repeat(20);
        for (above, line, foot, expected) in [
            ("● ok", "❯ ▮", "? for shortcuts", ScreenState::Prompt),
            ("· Churning…", "❯ ▮", "esc to interrupt", ScreenState::Busy),
            (
                "∷ Interrupted · What should Claude do instead?",
                "❯ ▮",
                "",
                ScreenState::Interrupted,
            ),
            ("", "❯ half▮", "", ScreenState::Draft(" half".into())),
            ("", "! ▮", "", ScreenState::Draft("!".into())),
            ("", " ❯ ▮1. Yes\n   2. No", "", ScreenState::Dialog),
        ] {
            let screen = Screen::sketch(&format!("{above}\n\n{rule}\n{line}\n{rule}\n  {foot}"));
            assert_eq!(classify(&screen), expected, "{line}");
        }
    }
}
