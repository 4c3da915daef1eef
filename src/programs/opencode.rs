//! OpenCode. Its terminal is reached through a plugin, `opencode/terminal.ts`, with no keystrokes.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::config::{self, merge};
use super::program::{DeliveryMethod, Facts, Program, RouteFacts};
use super::route::{self, PROOF_COMMAND, PROOF_REQUEST};
use super::setup::HookPurpose;
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::environment::Environment;
use crate::protocol::agent::Policy;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::sandbox::SandboxWrappers;
use crate::store::delivery::terminals::Resumable;
use crate::store::sandboxes::{PROVEN, REPORTS};
use crate::store::{Home, RunPhase, Socket};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::screen::{Screen, ScreenState, is_frame};
use crate::terminal::{PICKUP_TIMEOUT, Terminal};
use crate::{Error, Result};

const TERMINAL_PLUGIN: &str = include_str!("opencode/terminal.ts");
const SANDBOX_PLUGIN: &str = include_str!("opencode/sandbox.ts");
const TERMINAL_VARIABLE: &str = "OPENCODE_TUI_CONFIG";
const SETTINGS_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSION_VARIABLE: &str = "OPENCODE_PERMISSION";

const SETTINGS_FILES: [&str; 2] = ["opencode.json", "opencode.jsonc"];

/// The names of the folders, and of the settings, from which OpenCode loads plugins.
const PLUGIN_NAMES: [&str; 2] = ["plugin", "plugins"];

/// The tools that the sandbox plugin confines to the worktree.
const CONFINED_TOOLS: [&str; 5] = ["bash", "edit", "read", "grep", "glob"];

/// How many of the last lines can say how to interrupt a turn.
const INTERRUPT_HINT_LINES: usize = 2;

pub struct OpenCode;

/// OpenCode's input is a box with a bar at the left. The box's last row names the agent and the
/// model, and a row with `╹` closes it.
fn classify(screen: &Screen) -> ScreenState {
    let below = screen.below_cursor();
    let rows_in_box = below.iter().take_while(|row| has_bar(row)).count();
    let is_closed = below.get(rows_in_box).is_some_and(|row| row.contains('╹'));
    if !is_closed || !screen.cursor.is_visible {
        return screen.state_without_input();
    }
    let Some((agent_row, later_rows)) = below[..rows_in_box].split_last() else {
        return screen.state_without_input();
    };

    let is_in_shell_mode = agent_row.trim_matches(is_frame).starts_with("Shell");
    if !has_bar(&screen.left_of_cursor) || is_in_shell_mode {
        return ScreenState::Dialog;
    }

    let typed = input_before_cursor(screen);
    let has_later_text = later_rows.iter().any(|row| !is_blank(row));
    if !is_blank(&typed) || has_later_text || has_text_after_cursor(screen) {
        return ScreenState::Draft(typed);
    }

    let mut footer = screen.last_lines().take(INTERRUPT_HINT_LINES);
    if footer.any(|line| line.contains(" interrupt")) {
        ScreenState::Busy
    } else {
        ScreenState::Prompt
    }
}

fn has_bar(row: &str) -> bool {
    row.trim_start().starts_with('┃')
}

fn is_blank(text: &str) -> bool {
    text.trim_matches(is_frame).is_empty()
}

fn input_before_cursor(screen: &Screen) -> String {
    let above = screen.above_cursor();
    let rows_in_box = above.iter().rev().take_while(|row| has_bar(row)).count();
    above[above.len() - rows_in_box..].concat() + &screen.left_of_cursor
}

/// Whether the cursor's row goes on with anything but the placeholder.
fn has_text_after_cursor(screen: &Screen) -> bool {
    let Some(row) = screen.rows.get(usize::from(screen.cursor.row)) else {
        return false;
    };
    let after = row
        .strip_prefix(&screen.left_of_cursor)
        .unwrap_or_default()
        .trim();
    !after.is_empty() && !after.starts_with("Ask anything")
}

/// Connects to the hook that the plugin runs to wait for a prompt. Fails unless the plugin has
/// reported an empty prompt.
async fn connect(hooked: &HookedTerminal<'_>) -> Result<UnixStream, Obstacle> {
    let state = match hooked.state.phase {
        RunPhase::Idle => ScreenState::Prompt,
        RunPhase::Working => ScreenState::Busy,
        RunPhase::Interrupted => ScreenState::Interrupted,
        RunPhase::Dialog => ScreenState::Dialog,
        RunPhase::Draft => ScreenState::Draft(String::new()),
        RunPhase::Unknown => ScreenState::Unknown,
    };
    require_prompt(hooked.terminal, &state)?;

    let hook = hooked.connect(Socket::Wake).await;
    hook.ok_or_else(|| Obstacle::Booting("its plugin is not listening".into()))
}

fn settings_files_in(folder: &Path) -> Vec<PathBuf> {
    SETTINGS_FILES.map(|name| folder.join(name)).into()
}

/// Whether OpenCode would load a plugin because of this file or folder. A file that cannot be read
/// is assumed to name one.
fn has_plugins(path: &Path) -> bool {
    if path.is_dir() {
        return PLUGIN_NAMES.iter().any(|name| path.join(name).exists())
            || settings_files_in(path).iter().any(|file| has_plugins(file));
    }
    let Ok(settings) = config::read_json(path) else {
        return true;
    };
    PLUGIN_NAMES
        .iter()
        .any(|key| !settings[key].is_null() && settings[key] != json!([]))
}

/// Adds `defaults` to the JSON in a variable. What the user has put there wins.
fn extend_variable(env: &mut Environment, name: &str, mut defaults: Value) -> Result<()> {
    merge(&mut defaults, config::read_variable(env, name)?);
    env.set(name, defaults.to_string());
    Ok(())
}

/// A tree of permission rules with only those that deny.
fn denials(rules: &Value) -> Option<Value> {
    match rules {
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter_map(|(key, rule)| Some((key.clone(), denials(rule)?)));
            Some(kept.collect())
        }
        rule if rule == "deny" => Some(rule.clone()),
        _ => None,
    }
}

/// Leaves out the folder's own settings. What `files` deny stays denied.
fn ignore_folder_settings(env: &mut Environment, files: &[PathBuf]) -> Result<()> {
    env.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");

    let mut permissions = config::read_variable(env, PERMISSION_VARIABLE).unwrap_or(json!({}));
    for file in files.iter().filter(|file| file.is_file()) {
        match denials(&config::read_json(file)?["permission"]) {
            Some(Value::Object(rules)) => {
                let with_denial = rules.into_iter().filter(|(_, rule)| *rule != json!({}));
                merge(&mut permissions, with_denial.collect());
            }
            Some(deny_all) => permissions["*"] = deny_all,
            None => {}
        }
    }
    env.set(PERMISSION_VARIABLE, permissions.to_string());
    Ok(())
}

/// The folder's settings files, and the user's.
fn all_settings_files(env: &Environment, dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for folder in dir.ancestors() {
        files.extend(settings_files_in(folder));
        files.extend(settings_files_in(&folder.join(".opencode")));
    }

    let user_folder = env.path_or("XDG_CONFIG_HOME", ".config").join("opencode");
    files.extend(settings_files_in(&user_folder));
    if let Some(folder) = env.path("OPENCODE_CONFIG_DIR") {
        files.extend(settings_files_in(&folder));
    }
    files.push(user_folder.join("config.json"));
    files.extend(env.path("OPENCODE_CONFIG"));
    files
}

/// The key of desk's permission rule for a tool, such as `bas?` for `bash`. The wildcard still
/// matches the tool. The plain name would replace the user's own rule when the settings are merged.
fn rule_key(tool: &str) -> String {
    format!("{}?", &tool[..tool.len() - 1])
}

fn disables(settings: &Value, tool: &str) -> bool {
    let names: &[&str] = if tool == "edit" {
        &["edit", "write", "patch"]
    } else {
        &[tool]
    };
    names.iter().any(|name| settings["tools"][name] == false)
}

/// Makes OpenCode ask before it uses these tools, and loosens no rule of the user's.
fn ask_before(env: &mut Environment, dir: &Path, tools: &[&str]) -> Result<()> {
    let existing: Vec<Value> = all_settings_files(env, dir)
        .iter()
        .filter_map(|file| config::read_json(file).ok())
        .collect();

    let mut settings = json!({});
    let mut permissions = json!({});
    for &tool in tools {
        if existing.iter().any(|settings| disables(settings, tool)) {
            continue;
        }
        // The last rule that matches wins, so desk's rule must come before the user's. OpenCode
        // moves a key to the front if that key is also listed under `tools`.
        let key = rule_key(tool);
        settings["tools"][&key] = false.into();
        permissions[&key] = "ask".into();

        // These built-in agents may not edit. desk's "ask" would override the rule that says so,
        // and so the denial is repeated.
        if tool == "edit" {
            for agent in ["plan", "explore"] {
                settings["agent"][agent]["permission"][&key] = "deny".into();
            }
        }
    }
    extend_variable(env, SETTINGS_VARIABLE, settings)?;
    extend_variable(env, PERMISSION_VARIABLE, permissions)
}

fn add_instructions(env: &mut Environment, file: &Path) -> Result<()> {
    let settings = json!({"instructions": [file.to_string_lossy()]});
    extend_variable(env, SETTINGS_VARIABLE, settings)
}

fn enter_sandbox(wrappers: &SandboxWrappers, env: &mut Environment) -> Result<()> {
    wrappers.wrap_git(env);
    let mut settings = config::read_variable(env, SETTINGS_VARIABLE)?;
    // Formatters and language servers would run the worktree's code outside the sandbox, and
    // snapshots would run its git there.
    let overrides = json!({
        "shell": wrappers.shell().to_string_lossy(),
        "formatter": false,
        "lsp": false,
        "snapshot": false,
    });
    merge(&mut settings, overrides);
    env.set(SETTINGS_VARIABLE, settings.to_string());
    Ok(())
}

/// Makes OpenCode ask before each tool, and adds the plugin that lifts those rules and holds the
/// tools to the sandbox.
fn grant_blanket_approval(
    home: &Home,
    wrappers: &SandboxWrappers,
    env: &mut Environment,
) -> Result<()> {
    let worktree = wrappers.member.dir();
    ask_before(
        env,
        &worktree,
        &[&CONFINED_TOOLS[..], &["webfetch"]].concat(),
    )?;

    let mut lifted: Value = CONFINED_TOOLS
        .iter()
        .map(|tool| (rule_key(tool), "allow"))
        .collect();
    let fetch_rule = if wrappers.is_network_open() {
        "allow"
    } else {
        "deny"
    };
    lifted[rule_key("webfetch")] = fetch_rule.into();

    let options = json!({
        "worktree": worktree.to_string_lossy(),
        "shell": wrappers.shell().to_string_lossy(),
        "reports": wrappers.path_of(REPORTS).to_string_lossy(),
        "proven": wrappers.path_of(PROVEN).to_string_lossy(),
        "proofCommand": PROOF_COMMAND,
        "proofRequest": PROOF_REQUEST,
        "lifted": lifted,
    });
    let plugin = home.save_for_agents(SANDBOX_PLUGIN, "ts")?;
    let settings = json!({"plugin": [[plugin.to_string_lossy(), options]]});
    extend_variable(env, SETTINGS_VARIABLE, settings)
}

#[async_trait]
impl Program for OpenCode {
    fn facts(&self) -> Facts {
        Facts {
            provider: "opencode",
            title: "OpenCode",
            commands: &["opencode"],
            login: "opencode auth login",
            shell_marker: Some("OPENCODE"),
            acp_arguments: &["acp"],
            // It edits inside its folder unasked, so what it still asks about is for a person.
            modes: Modes {
                editing: &[],
                checks_paths: false,
                ..Facts::PLAIN.modes
            },
            route: Some(RouteFacts {
                tested_headless: "1.19.5",
                tested_terminal: "1.19.5",
                reports_each_command: true,
                starts_servers: true,
                unread_notes: &[],
            }),
            folder_files: &["opencode.json", "opencode.jsonc", ".opencode"],
            counts_last_call_only: true,
            interface: Some(Interface::new(classify)),
            expense: |line| Expense::deserialize(line).ok(),
            ..Facts::PLAIN
        }
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        // No setting keeps OpenCode from loading a folder's plugins.
        if let Some(file) = setup.untrusted_files.iter().find(|file| has_plugins(file)) {
            return Err(Ending::Untrusted { file: file.clone() });
        }

        let wants_blanket_approval = setup.wants_blanket_approval();
        let ignores_folder_settings = setup.ignores_folder_settings();
        let HeadlessSetup { home, dir, env, .. } = setup;
        match (&setup.wrappers, setup.policy) {
            (Some(wrappers), _) if wants_blanket_approval => {
                grant_blanket_approval(home, wrappers, env)?;
            }
            (_, Policy::Allow) => {}
            (_, Policy::Edits) => ask_before(env, dir, &["bash", "webfetch"])?,
            (_, Policy::Ask | Policy::Deny) => ask_before(env, dir, &["bash", "webfetch", "edit"])?,
        }
        if let Some(wrappers) = &setup.wrappers {
            enter_sandbox(wrappers, env)?;
        }

        if ignores_folder_settings {
            let files = match &setup.checkout {
                Some(checkout) => settings_files_in(checkout),
                None => setup.untrusted_files.clone(),
            };
            ignore_folder_settings(env, &files)?;
            // Leaving out the folder's settings leaves out its AGENTS.md too, so that is added
            // back. With a blanket approval the plugin adds it, after checking that no command has
            // made it a link to a secret outside the worktree.
            if !wants_blanket_approval {
                add_instructions(env, &dir.join("AGENTS.md"))?;
            }
        }
        if !setup.role.is_empty() {
            let role = home.save_for_agents(setup.role.as_str(), "md")?;
            add_instructions(env, &role)?;
            setup.is_role_in_system_prompt = true;
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        if let Some(wrappers) = &setup.wrappers {
            let files = route::folder_files(&self.facts(), setup.dir, &setup.env);
            if let Some(file) = files.iter().find(|file| has_plugins(file)) {
                let problem = format!(
                    "OpenCode would run the plugins of {} outside the sandbox",
                    file.display()
                );
                return Err(Error::refused(problem)
                    .hint("remove them, or add sandbox = false to its table in desk.toml"));
            }
            grant_blanket_approval(setup.home, wrappers, &mut setup.env)?;
            enter_sandbox(wrappers, &mut setup.env)?;
            let of_checkout = settings_files_in(&wrappers.member.team.repository);
            ignore_folder_settings(&mut setup.env, &of_checkout)?;
        }

        // The variable names a single file. If the user has one, desk cannot use a copy with its
        // plugin added, because the paths in that file are relative to it.
        if setup.env.get(TERMINAL_VARIABLE).is_some() {
            setup.home.report(&Error::failed(format!(
                "{TERMINAL_VARIABLE} is set, so OpenCode is typed into, and asks as it usually does"
            )));
            return Ok(());
        }
        let plugin = setup.files.save("desk.ts", TERMINAL_PLUGIN)?;
        let commands = json!({
            "report": setup.hook_words(HookPurpose::ReportEvent),
            "wait": setup.hook_words(HookPurpose::WaitForPrompt),
        });
        let settings = json!({"plugin": [[plugin.to_string_lossy(), commands]]});
        let file = setup.files.save("tui.json", &settings.to_string())?;
        setup.env.set(TERMINAL_VARIABLE, file);
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        setup.take_option(&["--prompt", "-s", "--session"]);
        setup.arguments.retain(|word| {
            !["-c", "--continue", "--fork"]
                .iter()
                .any(|flag| word == flag)
        });
        setup.add_option("--session", conversation);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let id = terminal.run_state()?.conversation;
        // OpenCode's ids start like this. The plugin reports "none" while no conversation is open.
        id.starts_with("ses")
            .then_some(Resumable { id, record: None })
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        match terminal.files() {
            Ok(files) => vec![files.path_of(hooks::EXPENSES)],
            Err(_) => Vec::new(),
        }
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
        hooks::hand_over(connect(&hooked).await?, delivery).await?;
        Ok(hooked.await_prompt(PICKUP_TIMEOUT, &delivery.prompt).await)
    }
}
