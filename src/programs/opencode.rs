//! OpenCode. Its terminal is reached through a plugin, `opencode/terminal.ts`, with no keystrokes.

use serde::Deserialize;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::net::UnixStream;

use super::config::{self, merge};
use super::program::{Facts, Program, DeliveryMethod};
use super::route::{self, PROOF_COMMAND, PROOF_REQUEST, RouteFacts};
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::environment::Environment;
use crate::protocol::agent::Policy;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::sandbox::Entrance;
use crate::store::delivery::terminals::Resumable;
use crate::store::sandboxes::{PROVEN, REPORTS};
use crate::store::{Home, RunPhase, Socket};
use crate::terminal::hooks::{self, HookedTerminal};
use crate::terminal::screen::{ScreenState, Screen, is_frame};
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::{Terminal, PICKUP_TIMEOUT};
use crate::{Error, Result};

const TERMINAL_PLUGIN: &str = include_str!("opencode/terminal.ts");
const SANDBOX_PLUGIN: &str = include_str!("opencode/sandbox.ts");
const TERMINAL_VARIABLE: &str = "OPENCODE_TUI_CONFIG";
const SETTINGS_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSION_VARIABLE: &str = "OPENCODE_PERMISSION";

pub struct OpenCode;

/// Its input is a box with a bar at the left. The box's last row names the agent and the model.
fn classify(screen: &Screen) -> ScreenState {
    let has_bar = |row: &&String| row.trim_start().starts_with('┃');
    let below: Vec<&String> = screen.below_cursor().iter().take_while(has_bar).collect();
    let is_closed = screen
        .below_cursor()
        .get(below.len())
        .is_some_and(|row| row.contains("╹"));
    let (Some((agent, more)), true) = (below.split_last(), is_closed && screen.cursor.is_visible)
    else {
        return screen.state_without_input();
    };
    let is_blank = |row: &&String| row.trim_matches(is_frame).is_empty();
    let mut rows: Vec<&str> = screen
        .above_cursor()
        .iter()
        .rev()
        .take_while(has_bar)
        .map(String::as_str)
        .collect();
    rows.reverse();
    let typed = rows.concat() + &screen.left_of_cursor;
    let ahead = screen
        .rows
        .get(usize::from(screen.cursor.row))
        .map_or("", |row| {
            row.strip_prefix(&screen.left_of_cursor)
                .unwrap_or_default()
                .trim()
        });
    if !screen.left_of_cursor.trim_start().starts_with('┃')
        || agent.trim_matches(is_frame).starts_with("Shell")
    {
        ScreenState::Dialog
    } else if !typed.trim_matches(is_frame).is_empty()
        || !more.iter().all(is_blank)
        || !(ahead.is_empty() || ahead.starts_with("Ask anything"))
    {
        ScreenState::Draft(typed)
    } else if screen
        .last_lines()
        .take(2)
        .any(|line| line.contains(" interrupt"))
    {
        ScreenState::Busy
    } else {
        ScreenState::Prompt
    }
}

async fn connect(hooked: &HookedTerminal<'_>) -> Result<UnixStream, Obstacle> {
    let scene = match hooked.state.phase {
        RunPhase::Idle => ScreenState::Prompt,
        RunPhase::Working => ScreenState::Busy,
        RunPhase::Interrupted => ScreenState::Interrupted,
        RunPhase::Dialog => ScreenState::Dialog,
        RunPhase::Draft => ScreenState::Draft(String::new()),
        RunPhase::Unknown => ScreenState::Unknown,
    };
    require_prompt(hooked.terminal, &scene)?;
    let gone = || Obstacle::Booting("its plugin is not listening".into());
    hooked.connect(Socket::Wake).await.ok_or_else(gone)
}

/// Whether OpenCode would load a plugin because of this file or folder.
fn has_plugins(path: &Path) -> bool {
    if path.is_dir() {
        let inside = ["opencode.json", "opencode.jsonc"].map(|name| path.join(name));
        return ["plugin", "plugins"]
            .iter()
            .any(|name| path.join(name).exists())
            || inside.iter().any(|file| has_plugins(file));
    }
    config::read_json(path).map_or(true, |settings| {
        ["plugin", "plugins"]
            .iter()
            .any(|key| !settings[key].is_null() && settings[key] != json!([]))
    })
}

/// Puts `ours` under whatever JSON the user has in a variable.
fn extend_variable(env: &mut Environment, name: &str, mut ours: Value) -> Result<()> {
    let theirs = config::parse_json(env.text(name).unwrap_or_default());
    merge(
        &mut ours,
        theirs.map_err(|cause| Error::refused(format!("{name} is invalid: {cause}")))?,
    );
    env.set(name, ours.to_string());
    Ok(())
}

/// What the folder's settings deny stays denied when the rest of them is left out.
fn keep_denials(env: &mut Environment, files: &[PathBuf]) -> Result<()> {
    fn denials(rules: &Value) -> Option<Value> {
        let Some(fields) = rules.as_object() else {
            return (rules == "deny").then(|| rules.clone());
        };
        Some(
            fields
                .iter()
                .filter_map(|(key, rule)| Some((key.clone(), denials(rule)?)))
                .collect(),
        )
    }
    let mut permissions =
        config::parse_json(env.text(PERMISSION_VARIABLE).unwrap_or_default()).unwrap_or(json!({}));
    for file in files.iter().filter(|file| file.is_file()) {
        match denials(&config::read_json(file)?["permission"]) {
            Some(Value::Object(rules)) => {
                let with_denial = rules.into_iter().filter(|(_, rule)| *rule != json!({}));
                merge(&mut permissions, with_denial.collect());
            }
            Some(all) => permissions["*"] = all,
            None => {}
        }
    }
    env.set(PERMISSION_VARIABLE, permissions.to_string());
    Ok(())
}

/// The user's settings files, and the folder's.
fn settings_files(env: &Environment, dir: &Path) -> Vec<PathBuf> {
    let own = env.path_or("XDG_CONFIG_HOME", ".config").join("opencode");
    let of_project = dir
        .ancestors()
        .flat_map(|dir| [dir.to_owned(), dir.join(".opencode")]);
    let folders = of_project
        .chain([own.clone()])
        .chain(env.path("OPENCODE_CONFIG_DIR"));
    let files = folders.flat_map(|dir| ["opencode.json", "opencode.jsonc"].map(|f| dir.join(f)));
    files
        .chain([own.join("config.json")])
        .chain(env.path("OPENCODE_CONFIG"))
        .collect()
}

fn our_key(tool: &str) -> String {
    format!("{}?", &tool[..tool.len() - 1])
}

/// Makes OpenCode ask before it uses these tools, and loosens no rule of the user's.
///
/// The last rule that matches wins, and keys that are also under `tools` are moved to the front.
/// Ours end in a wildcard, so that they replace no key of the user's.
fn ask_before(env: &mut Environment, dir: &Path, tools: &[&str]) -> Result<()> {
    let files = settings_files(env, dir);
    let all: Vec<Value> = files
        .iter()
        .filter_map(|file| config::read_json(file).ok())
        .collect();
    let mut settings = json!({});
    let mut permissions = json!({});
    for &tool in tools {
        let names = if tool == "edit" {
            &["edit", "write", "patch"][..]
        } else {
            &[tool]
        };
        if all
            .iter()
            .any(|theirs| names.iter().any(|name| theirs["tools"][name] == false))
        {
            continue;
        }
        let key = our_key(tool);
        settings["tools"][&key] = false.into();
        permissions[&key] = "ask".into();
        // These built-in agents may not edit, by a rule that ranks below ours.
        for agent in ["plan", "explore"].iter().filter(|_| tool == "edit") {
            settings["agent"][agent]["permission"][&key] = "deny".into();
        }
    }
    extend_variable(env, SETTINGS_VARIABLE, settings)?;
    extend_variable(env, PERMISSION_VARIABLE, permissions)
}

/// Leaves out the folder's own settings, but for what `files` deny.
fn leave_out_folder(env: &mut Environment, files: &[PathBuf]) -> Result<()> {
    env.set("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
    keep_denials(env, files)
}

fn add_instructions(env: &mut Environment, file: &Path) -> Result<()> {
    extend_variable(
        env,
        SETTINGS_VARIABLE,
        json!({"instructions": [file.to_string_lossy()]}),
    )
}

/// The settings files of the user's own checkout.
fn files_in(checkout: &Path) -> Vec<PathBuf> {
    ["opencode.json", "opencode.jsonc"]
        .map(|name| checkout.join(name))
        .into()
}

fn enter_sandbox(entrance: &Entrance, env: &mut Environment) -> Result<()> {
    entrance.catch_git(env);
    let mut settings = config::parse_json(env.text(SETTINGS_VARIABLE).unwrap_or_default())
        .map_err(|cause| Error::refused(format!("{SETTINGS_VARIABLE} is invalid: {cause}")))?;
    // Formatters and language servers would run the worktree's code outside, and snapshots its git.
    let shell = entrance.shell();
    let ours = json!({"shell": shell.to_string_lossy(), "formatter": false, "lsp": false, "snapshot": false});
    merge(&mut settings, ours);
    env.set(SETTINGS_VARIABLE, settings.to_string());
    Ok(())
}

/// Lets OpenCode use its tools unasked, as far as our plugin holds them to the sandbox.
fn grant_blanket(home: &Home, entrance: &Entrance, env: &mut Environment) -> Result<()> {
    let worktree = entrance.member.dir();
    let tools = ["bash", "edit", "read", "grep", "glob"];
    ask_before(env, &worktree, &[&tools[..], &["webfetch"]].concat())?;
    let mut lifted: Value = tools.iter().map(|tool| (our_key(tool), "allow")).collect();
    lifted[our_key("webfetch")] = if entrance.is_network_open() {
        "allow"
    } else {
        "deny"
    }
    .into();
    let options = json!({
        "worktree": worktree.to_string_lossy(),
        "shell": entrance.shell().to_string_lossy(),
        "reports": entrance.path_of(REPORTS).to_string_lossy(),
        "proven": entrance.path_of(PROVEN).to_string_lossy(),
        "proofCommand": PROOF_COMMAND,
        "proofRequest": PROOF_REQUEST,
        "lifted": lifted,
    });
    let plugin = home.save_for_agents(SANDBOX_PLUGIN, "ts")?;
    extend_variable(
        env,
        SETTINGS_VARIABLE,
        json!({"plugin": [[plugin.to_string_lossy(), options]]}),
    )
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
            interface: Some(Interface::of(classify)),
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
        let is_restricted = setup.has_untrusted_files() || setup.is_untrusted_worktree();
        let HeadlessSetup { home, dir, env, .. } = setup;
        match (&setup.entrance, setup.policy) {
            (Some(entrance), _) if wants_blanket_approval => grant_blanket(home, entrance, env)?,
            (_, Policy::Allow) => {}
            (_, Policy::Edits) => ask_before(env, dir, &["bash", "webfetch"])?,
            (_, Policy::Ask | Policy::Deny) => ask_before(env, dir, &["bash", "webfetch", "edit"])?,
        }
        if let Some(entrance) = &setup.entrance {
            enter_sandbox(entrance, env)?;
        }
        if is_restricted {
            let files = setup
                .checkout
                .as_deref()
                .map_or(setup.untrusted_files.clone(), files_in);
            leave_out_folder(env, &files)?;
            // With a blanket approval the plugin adds the notes, since they may be a link to a key.
            if !wants_blanket_approval {
                add_instructions(env, &dir.join("AGENTS.md"))?;
            }
        }
        if !setup.role.is_empty() {
            let role = home.save_for_agents(setup.role.as_str(), "md")?;
            add_instructions(env, &role)?;
            setup.has_role = true;
        }
        Ok(())
    }

    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        if let Some(entrance) = &setup.entrance {
            let files = route::folder_files(&self.facts(), setup.dir, &setup.env);
            if let Some(file) = files.iter().find(|file| has_plugins(file)) {
                let problem = format!(
                    "OpenCode would run the plugins of {} outside the sandbox",
                    file.display()
                );
                return Err(Error::refused(problem)
                    .hint("remove them, or add sandbox = false to its table in desk.toml"));
            }
            grant_blanket(setup.home, entrance, &mut setup.env)?;
            enter_sandbox(entrance, &mut setup.env)?;
            leave_out_folder(&mut setup.env, &files_in(&entrance.member.team.repository))?;
        }
        // A file of the user's cannot be moved, since the paths in it are relative to it.
        if setup.env.get(TERMINAL_VARIABLE).is_some() {
            setup.home.report(&Error::failed(format!(
                "{TERMINAL_VARIABLE} is set, so OpenCode is typed into, and asks as it usually does"
            )));
            return Ok(());
        }
        let plugin = setup.files.save("desk.ts", TERMINAL_PLUGIN)?;
        let commands = json!({"report": setup.hook_words(true), "wait": setup.hook_words(false)});
        let settings = json!({"plugin": [[plugin.to_string_lossy(), commands]]});
        setup.env.set(
            TERMINAL_VARIABLE,
            setup.files.save("tui.json", &settings.to_string())?,
        );
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        setup.take_option(&["--prompt", "-s", "--session"]);
        setup
            .arguments
            .retain(|word| !["-c", "--continue", "--fork"].iter().any(|it| word == it));
        setup.add_option("--session", conversation);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let id = terminal.files().ok()?.state()?.conversation;
        id.starts_with("ses")
            .then_some(Resumable { id, record: None })
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        Vec::from_iter(
            terminal
                .files()
                .ok()
                .map(|files| files.path_of(hooks::EXPENSES)),
        )
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        match HookedTerminal::find(terminal, Interface::of(classify)).await? {
            Some(hooked) => connect(&hooked).await.map(|_| DeliveryMethod::Direct),
            None => Ok(DeliveryMethod::Typing),
        }
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let hooked = HookedTerminal::require(terminal)?;
        hooks::hand_over(connect(&hooked).await?, delivery).await?;
        Ok(hooked.await_prompt(PICKUP_TIMEOUT, &delivery.prompt).await)
    }
}
