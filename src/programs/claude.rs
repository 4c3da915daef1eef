//! Claude Code. Its terminal is reached through hooks, with no keystrokes.
//!
//! When a turn ends, Claude starts `desk hook` in the background. That waits for one prompt, prints
//! it and exits 2, which starts a turn. During a turn, a hook after each tool call takes the
//! prompt.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::config::{self, merge};
use super::program::{DeliveryMethod, Facts, Program, RouteFacts};
use super::records;
use super::setup::{HookPurpose, is_listed};
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::environment::{Environment, checkout_of, checkouts_of};
use crate::platform::system;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::Ending;
use crate::protocol::api::operations::{Offered, offered};
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::protocol::{Pane, Via};
use crate::sandbox::SandboxWrappers;
use crate::store::{RunPhase, RunState, Socket};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::screen::{Screen, ScreenState};
use crate::terminal::{PICKUP_TIMEOUT, Terminal, tmux};
use crate::{Error, Result};

/// The least time between two wake-ups. Claude stops listening to hooks that wake it more often.
pub const WAKE_GAP: Duration = Duration::from_millis(3500);

/// The timeout of the hook that waits for a prompt. Claude cannot be woken once it has ended that
/// hook, so the timeout is three weeks, which still fits Claude's 32-bit timer.
const WAIT_HOOK_TIMEOUT_SECONDS: u32 = 21 * 24 * 3600;

/// The events after which Claude is idle.
const IDLE_EVENTS: [&str; 3] = ["SessionStart", "Stop", "StopFailure"];

/// The events during a turn that desk needs to know of.
const TURN_EVENTS: [&str; 2] = ["UserPromptSubmit", "PostToolUse"];

/// The options that take no value.
const SWITCHES: &str = "-c --continue --fork-session --verbose --ide --chrome --no-chrome --bare \
    --dangerously-skip-permissions --allow-dangerously-skip-permissions --strict-mcp-config \
    --disable-slash-commands";

/// The options that take any number of values.
const LIST_OPTIONS: &str = "--add-dir --allowedTools --allowed-tools --disallowedTools \
    --disallowed-tools --mcp-config --tools --betas";

const PROJECT_SETTINGS: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// Makes Claude read the CLAUDE.md of each additional directory. When desk leaves out a folder's
/// settings, it adds the folder as such a directory, so that the project's notes still load.
const LOAD_CLAUDE_MD_VARIABLE: &str = "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD";

/// The counts in a model call's usage that add up to its tokens.
const TOKEN_COUNTS: [&str; 4] = [
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
];

/// How many of the last lines can say how to interrupt a turn.
const INTERRUPT_HINT_LINES: usize = 3;

/// How many lines can follow the input box.
const FOOTER_LINES: usize = 4;

pub struct Claude;

/// What a file of settings denies, and what it has Claude ask about.
fn restrictions(settings: &Value) -> Value {
    let denied: Vec<&str> = config::strings(&settings["permissions"]["deny"]).collect();
    let asked: Vec<&str> = config::strings(&settings["permissions"]["ask"]).collect();
    json!({"permissions": {"deny": denied, "ask": asked}})
}

/// The restrictions of the user's own checkout. A worktree lacks them if git ignores their file.
fn restrictions_in(checkout: &Path) -> Result<Value> {
    let mut settings = json!({});
    for name in PROJECT_SETTINGS {
        let of_file = config::read_json(&checkout.join(name))?;
        merge(&mut settings, restrictions(&of_file));
    }
    Ok(settings)
}

/// Sends Claude's commands into the sandbox. Returns the settings that keep its other tools in the
/// worktree.
fn enter_sandbox(wrappers: &SandboxWrappers, env: &mut Environment) -> Value {
    wrappers.wrap_git(env);
    let shell = wrappers.shell();
    let shared = wrappers.shared_folder();
    env.set("CLAUDE_CODE_SHELL", &shell);
    env.set("CLAUDE_CODE_TMPDIR", &shared);
    env.set(LOAD_CLAUDE_MD_VARIABLE, "1");
    let denied: &[&str] = if wrappers.is_network_open() {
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
        // Claude's own sandbox cannot start inside desk's.
        "sandbox": {"enabled": false},
    })
}

/// Whether the user's own settings choose the mode that a session starts in.
fn has_own_mode(env: &Environment) -> Result<bool> {
    let folder = env.path_or("CLAUDE_CONFIG_DIR", ".claude");
    let settings = config::read_json(&folder.join("settings.json"))?;
    Ok(settings["permissions"]["defaultMode"].is_string())
}

fn classify(screen: &Screen) -> ScreenState {
    match screen.state_at_marker() {
        ScreenState::Prompt if screen.shows_interrupt_hint(INTERRUPT_HINT_LINES) => {
            ScreenState::Busy
        }
        ScreenState::Prompt if was_interrupted(screen) => ScreenState::Interrupted,
        ScreenState::Unknown if is_in_shell_mode(screen) => ScreenState::Draft("!".into()),
        state => state,
    }
}

fn was_interrupted(screen: &Screen) -> bool {
    let rows_upwards = screen.above_cursor().iter().rev();
    // The first row above the cursor is the top of the input box.
    let end_of_turn = rows_upwards.filter(|row| !row.trim().is_empty()).nth(1);
    end_of_turn.is_some_and(|row| row.contains("Interrupted · "))
}

/// In this mode Claude runs the input line in a shell.
fn is_in_shell_mode(screen: &Screen) -> bool {
    screen
        .last_box(FOOTER_LINES)
        .is_some_and(|(input, _)| input.starts_with('!'))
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
fn status(hooked: &HookedTerminal<'_>) -> Option<String> {
    // The transcript is `projects/PROJECT/ID.jsonl` in Claude's own folder.
    let claude_folder = hooked.state.transcript.as_ref()?.ancestors().nth(3)?;
    let pid = hooked.terminal.pane.run?.pid;
    process_fact(claude_folder, pid, "status")
}

/// One field of the file that Claude keeps for each of its running processes.
fn process_fact(claude_folder: &Path, pid: u32, field: &str) -> Option<String> {
    let session = config::read_json(&claude_folder.join(format!("sessions/{pid}.json"))).ok()?;
    session[field].as_str().map(str::to_owned)
}

/// Connects to the hook that can take a prompt now, and says which kind it is. Fails if Claude
/// shows a dialog or was interrupted, or if no hook is waiting.
async fn connect(hooked: &HookedTerminal<'_>) -> Result<(UnixStream, Socket), Obstacle> {
    let terminal = hooked.terminal;
    let status = status(hooked);
    let screen = tmux::require_screen(terminal.pane).await?;
    if status.as_deref() == Some("waiting") || classify(&screen) == ScreenState::Dialog {
        require_prompt(terminal, &ScreenState::Dialog)?;
    }
    if hooked.state.phase == RunPhase::Working {
        // No hook runs when the user interrupts a turn. So if Claude calls itself idle while the
        // hooks still report a turn, that turn was interrupted.
        if status.as_deref() == Some("idle") {
            require_prompt(terminal, &ScreenState::Interrupted)?;
        }
        // A wake-up would wait inside Claude, and start a turn as soon as the user pressed Esc.
        return Ok((hooked.connect_mid_turn().await?, Socket::MidTurn));
    }

    require_listening(&screen)?;
    if let Some(hook) = hooked.connect(Socket::Wake).await {
        return Ok((hook, Socket::Wake));
    }
    // A hook waits for up to `WAKE_GAP` before it listens, so it may only be late.
    let since_report = hooked
        .state
        .reported_at
        .duration_until(jiff::Timestamp::now());
    if since_report.unsigned_abs() < 4 * WAKE_GAP {
        return Err(Obstacle::Busy("it was woken a moment ago".into()));
    }
    Err(Obstacle::Held(
        "its hook is not running; send it a prompt in its pane".into(),
    ))
}

fn expense(line: &Value) -> Option<Expense> {
    let usage = line["message"]["usage"].as_object()?;
    let tokens = TOKEN_COUNTS
        .iter()
        .filter_map(|name| usage.get(*name)?.as_u64())
        .fold(0, u64::saturating_add);
    records::expense(line, &line["message"]["id"], tokens)
}

/// Claude heeds only one `--settings`, so the user's is taken out, to be merged with desk's.
fn take_settings(setup: &mut TerminalSetup<'_>) -> Result<Value> {
    let Some(value) = setup.take_option(&["--settings"]).pop() else {
        return Ok(json!({}));
    };
    if value.trim_start().starts_with('{') {
        return config::parse_json(&value)
            .map_err(|cause| Error::refused(format!("--settings is not valid JSON: {cause}")));
    }
    if !Path::new(&value).exists() {
        return Err(Error::not_found(format!(
            "--settings: there is no file {value}"
        )));
    }
    config::read_json(Path::new(&value))
}

/// The settings that make Claude run `desk hook`, and let it run desk's harmless commands unasked.
fn hook_settings(setup: &TerminalSetup<'_>) -> Value {
    let report = json!({
        "type": "command",
        "command": setup.hook_command(HookPurpose::ReportEvent),
    });
    let wait = json!({
        "type": "command",
        "command": setup.hook_command(HookPurpose::WaitForPrompt),
        "timeout": WAIT_HOOK_TIMEOUT_SECONDS,
        "asyncRewake": true,
        "rewakeSummary": "Woken by desk",
        "rewakeMessage": "From desk:",
    });

    let mut hooks = json!({});
    for event in IDLE_EVENTS {
        hooks[event] = json!([{"hooks": [report, wait]}]);
    }
    for event in TURN_EVENTS {
        hooks[event] = json!([{"hooks": [report]}]);
    }
    // A permission rule cannot tell a plain post from one that reads a file. So no rule allows
    // posts, and this hook approves the plain ones.
    hooks["PreToolUse"] = json!([{"matcher": "Bash", "hooks": [report]}]);
    if setup.wrappers.is_some() {
        hooks["PermissionRequest"] = json!([{"matcher": "Bash", "hooks": [report]}]);
    }

    let rules: Vec<String> = offered(Offered::Unasked)
        .into_iter()
        .map(|command| format!("Bash(desk {command}:*)"))
        .collect();
    json!({"hooks": hooks, "permissions": {"allow": rules}})
}

/// Makes Claude load only the user's own settings. A hook that a command writes into the folder's
/// settings would otherwise run outside the sandbox at once.
fn ignore_folder_settings(setup: &mut TerminalSetup<'_>) {
    setup.take_option(&["--setting-sources"]);
    setup.add_option("--setting-sources", "user");
    let add_dir = format!("--add-dir={}", setup.dir.display());
    setup.arguments.insert(0, add_dir.into());
    // With nothing of the folder's in force, there is no reason to ask whether it is trusted.
    setup.env.set("CLAUDE_CODE_SANDBOXED", "1");
}

/// How many of the words after an option can be its values.
fn max_values(option: &str) -> usize {
    if is_listed(option, LIST_OPTIONS) {
        usize::MAX
    } else if is_listed(option, SWITCHES) {
        0
    } else {
        1
    }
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
                unread_notes: &["CLAUDE.local.md"],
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
                ..Interface::new(classify)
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
        dir.ancestors()
            .take_while(|folder| folder.starts_with(top))
            .map(Path::to_owned)
            .chain(checkouts_of(dir))
            .any(|folder| {
                let project = &known["projects"][folder.to_string_lossy().as_ref()];
                project["hasTrustDialogAccepted"] == true
            })
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        // Outside a team, a `defaultMode` in the user's Claude settings wins over desk's default
        // policy. So desk selects no mode, and approves no edits itself.
        if setup.is_policy_default && !setup.is_in_team() && has_own_mode(&setup.env)? {
            setup.modes.editing = &[];
            setup.modes.checks_paths = false;
        }

        let mut options = json!({});
        if let Some(checkout) = &setup.checkout {
            let settings = restrictions_in(checkout)?;
            merge(&mut options, json!({"settings": settings}));
        }
        if let Some(wrappers) = &setup.wrappers {
            let settings = enter_sandbox(wrappers, &mut setup.env);
            merge(&mut options, json!({"settings": settings}));
        }
        if setup.ignores_folder_settings() {
            let only_user =
                json!({"settingSources": ["user"], "env": {LOAD_CLAUDE_MD_VARIABLE: "1"}});
            merge(&mut options, only_user);
            let folders = json!([setup.dir.to_string_lossy()]);
            setup
                .session_params
                .insert("additionalDirectories".into(), folders);
        }

        // The folder's restrictions still apply. In a team, those are the checkout's.
        if !setup.is_in_team() {
            for file in &setup.untrusted_files {
                if PROJECT_SETTINGS.iter().any(|name| file.ends_with(name)) {
                    let settings = restrictions(&config::read_json(file)?);
                    merge(&mut options, json!({"settings": settings}));
                }
            }
        }

        if options != json!({}) {
            let meta = json!({"claudeCode": {"options": options}});
            setup.session_params.insert("_meta".into(), meta);
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        let mut settings = take_settings(setup)?;
        merge(&mut settings, hook_settings(setup));

        let has_mode = setup.has_any(&["--permission-mode", "--dangerously-skip-permissions"]);
        if setup.is_in_team() && !has_mode {
            setup.add_option("--permission-mode", "acceptEdits");
        }
        if let Some(wrappers) = &setup.wrappers {
            let checkout = &wrappers.member.team.repository;
            merge(&mut settings, restrictions_in(checkout)?);
            merge(&mut settings, enter_sandbox(wrappers, &mut setup.env));
            ignore_folder_settings(setup);
        }

        let file = setup.files.save("settings.json", &settings.to_string())?;
        setup
            .arguments
            .splice(..0, ["--settings".into(), file.into()]);
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        let dropped = "-c --continue -r --resume --session-id --fork-session";
        setup.remove_operands_and_options(dropped, max_values);
        setup.add_option("--resume", conversation);
    }

    fn via(&self, _: &mut TerminalSetup<'_>, pane: Pane) -> Via {
        Via::Claude(pane)
    }

    /// Each subagent has a record of its own, in a folder named after the conversation's.
    fn conversation_of_process(&self, pid: u32) -> Option<String> {
        let mut env = Environment::default();
        for variable in system::variables(pid) {
            if let Some((name, value)) = variable.split_once('=') {
                env.set(name, value);
            }
        }
        let claude_folder = env.path_or("CLAUDE_CONFIG_DIR", ".claude");
        process_fact(&claude_folder, pid, "sessionId")
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        let Some(main) = terminal.run_state().and_then(|state| state.transcript) else {
            return Vec::new();
        };
        let Ok(subagents) = main.with_extension("").join("subagents").read_dir() else {
            return vec![main];
        };
        subagents
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension() == Some("jsonl".as_ref()))
            .chain([main])
            .collect()
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        let Some(hooked) = HookedTerminal::find(terminal, Interface::new(classify)).await? else {
            return Ok(DeliveryMethod::Typing);
        };
        connect(&hooked).await?;
        Ok(DeliveryMethod::Direct)
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let hooked = HookedTerminal::require(terminal)?;
        let (hook, socket) = connect(&hooked).await?;
        hooks::hand_over(hook, delivery).await?;
        if socket == Socket::MidTurn {
            return Ok(Outcome::Delivered);
        }

        // The prompt counts as delivered once a hook reports the start or the end of a turn.
        let before = hooked.state.turn_events;
        let outcome_of = |now: RunState| async move {
            if now.turn_events != before {
                return Some(Outcome::Delivered);
            }
            let screen = tmux::screen(terminal.pane).await?;
            let obstacle = require_listening(&screen).err()?;
            Some(obstacle.into())
        };
        Ok(hooked.await_pickup(PICKUP_TIMEOUT, outcome_of).await)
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
