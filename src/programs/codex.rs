//! Codex. Its terminal is reached through its own queue, `codex queue`, with no keystrokes.
//!
//! Codex calls a conversation a thread, and the file that records one a rollout. Prompts are queued
//! to a thread, so desk has Codex show the thread's id in its status line and reads it from there.

pub mod record;
mod sandbox;
mod settings;
mod threads;

use std::ffi::OsString;
use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};

use self::record::rollout;
use self::settings::{ConfigLayers, codex_home, is_read_only, is_trusted, user_settings};
use super::config::{self, merge};
use super::program::{DeliveryMethod, Facts, Program, RouteFacts};
use super::setup::is_listed;
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::Result;
use crate::environment::{Environment, checkout_of};
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome};
use crate::protocol::{self, Binding, ThreadId, Via};
use crate::store::delivery::terminals::Resumable;
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::screen::{Screen, ScreenState, without_layout};
use crate::terminal::{Terminal, tmux};

pub use threads::{require_open, send};

/// What Codex's status line shows unless the user has chosen otherwise.
const DEFAULT_STATUS: [&str; 2] = ["model-with-reasoning", "current-dir"];

/// The prompt that starts a thread, which has no queue before its first prompt.
const FIRST_PROMPT: &str = "[desk] Messages from desk channels will arrive here. Say only: ready";

/// The options that choose a sandbox which lets commands write.
const WRITING_PRESETS: [&str; 3] = [
    "--approve-for-me",
    "--yolo",
    "--dangerously-bypass-approvals-and-sandbox",
];

/// The options that take a value.
const VALUE_FLAGS: &str = "-c --config --enable --disable --remote --remote-auth-token-env --env -i \
    --image -m --model --local-provider -p --profile -s --sandbox -C --cd --add-dir -a \
    --ask-for-approval";

/// How many of the last lines can say how to interrupt a turn.
const INTERRUPT_HINT_LINES: usize = 5;

pub struct CodexCli;

const INTERFACE: Interface = Interface {
    auto_answer: sandbox::auto_answer,
    is_loading: sandbox::is_loading,
    ..Interface::new(classify)
};

fn classify(screen: &Screen) -> ScreenState {
    if screen.title.contains("Action Required") {
        return ScreenState::Dialog;
    }
    match screen.state_at_marker() {
        ScreenState::Prompt | ScreenState::Draft(_) if !screen.cursor.is_visible => {
            ScreenState::Dialog
        }
        ScreenState::Prompt | ScreenState::Draft(_) if is_working(screen) => ScreenState::Busy,
        ScreenState::Prompt if was_interrupted(screen) => ScreenState::Interrupted,
        state => state,
    }
}

fn is_working(screen: &Screen) -> bool {
    // The spinner is drawn with Braille characters.
    let has_spinner = screen
        .title
        .starts_with(|c| ('\u{2801}'..='\u{28ff}').contains(&c));
    let status = without_layout(&screen.below_cursor().concat());
    has_spinner || status.contains("·Working") || screen.shows_interrupt_hint(INTERRUPT_HINT_LINES)
}

fn was_interrupted(screen: &Screen) -> bool {
    // The last turn stands between the last two markers.
    screen
        .last_lines()
        .skip_while(|line| !line.starts_with('›'))
        .skip(1)
        .take_while(|line| !line.starts_with('›'))
        .any(|line| line.starts_with("■ Conversation interrupted"))
}

/// How to run `codex queue`, as `env` has Codex set up.
pub fn locate(
    program: PathBuf,
    env: &Environment,
    profile: Option<String>,
    binding: Binding,
) -> protocol::Codex {
    let path = env.text("PATH").unwrap_or_default().into();
    protocol::Codex {
        program,
        path,
        codex_home: codex_home(env),
        profile,
        binding,
    }
}

/// Whether a command line has a prompt or a subcommand.
fn has_operand(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        if is_listed(&word, VALUE_FLAGS) {
            words.next();
        } else if !word.starts_with('-') {
            return true;
        }
    }
    false
}

/// Lets the model's commands write `channels/`, and nothing more than they could before.
fn allow_writing_channels(setup: &mut TerminalSetup<'_>, layers: &ConfigLayers) {
    let channels = setup.home.channels_path();
    let has_preset = setup
        .arguments
        .iter()
        .any(|word| WRITING_PRESETS.iter().any(|preset| word == preset));
    if has_preset {
        setup.add_option("--add-dir", channels);
        return;
    }

    let chosen = setup.option_values(&["-s", "--sandbox"]).pop();
    match chosen.as_deref().or(layers.sandbox()) {
        Some("workspace-write" | ":workspace" | "danger-full-access" | ":danger-full-access") => {
            setup.add_option("--add-dir", channels);
        }
        Some("read-only") => extend_profile(setup, ":read-only"),
        Some(profile) => extend_profile(setup, profile),
        None if defaults_to_read_only(setup, layers) => extend_profile(setup, ":read-only"),
        None => {
            // This is its default, but without it Codex refuses --add-dir until trust is decided.
            setup.add_option("-c", "sandbox_mode=\"workspace-write\"");
            setup.add_option("--add-dir", channels);
        }
    }
}

/// Outside a project, a workspace setting with no mode leaves Codex read-only.
fn defaults_to_read_only(setup: &TerminalSetup<'_>, layers: &ConfigLayers) -> bool {
    layers.find("/sandbox_workspace_write").is_some()
        && checkout_of(setup.dir).is_none()
        && layers.untrusted.is_empty()
        && !is_trusted(&layers.active, setup.dir)
}

/// Selects a permission profile that is like `base`, but may write `channels/`.
fn extend_profile(setup: &mut TerminalSetup<'_>, base: &str) {
    let base = json!(base);
    let channels = json!(setup.home.channels_path().to_string_lossy());
    let profile =
        format!("permissions.desk={{extends={base},filesystem={{{channels}=\"write\"}}}}");

    setup.take_option(&["-s", "--sandbox"]);
    setup.add_option("-c", profile);
    setup.add_option("-c", "default_permissions=\"desk\"");
}

/// Puts the thread and its state first in the status line, where desk reads them.
fn extend_status_line(setup: &mut TerminalSetup<'_>, layers: &ConfigLayers) {
    const NEEDED: [&str; 2] = ["thread-id", "run-state"];

    let configured: Vec<&str> = match layers.find("/tui/status_line") {
        Some(items) => config::strings(items).collect(),
        None => DEFAULT_STATUS.into(),
    };
    let mut items = Vec::from(NEEDED);
    items.extend(configured.into_iter().filter(|item| !NEEDED.contains(item)));
    setup.add_option("-c", format!("tui.status_line={}", json!(items)));
}

/// States whether the folder is trusted, because the adapter would trust any folder.
fn set_trust_level(setup: &HeadlessSetup<'_>, overrides: &mut Value) {
    let level = if setup.is_trusted {
        "trusted"
    } else if setup.ignores_folder_settings() {
        "untrusted"
    } else {
        return;
    };
    let top = checkout_of(setup.dir).unwrap_or(setup.dir);
    for folder in [setup.dir, top] {
        let folder = folder.to_string_lossy();
        merge(
            overrides,
            json!({"projects": {folder: {"trust_level": level}}}),
        );
    }
}

/// The thread that can be queued to now. `None` if the prompt must be typed.
async fn ready_thread(terminal: Terminal<'_>) -> Result<Option<ThreadId>, Obstacle> {
    tmux::require_running(&terminal.session.name, terminal.pane).await?;
    let screen = tmux::require_screen(terminal.pane).await?;
    // A prompt is not queued while Codex is busy. Codex would take each waiting notice as a turn of
    // its own, and would hold them all back if the user pressed Esc. A draft is no obstacle,
    // because the queue does not touch the input line.
    let state = INTERFACE.state_of(terminal, &screen);
    if !matches!(state, ScreenState::Draft(_)) {
        require_prompt(terminal, &state)?;
    }

    let Some(codex) = threads::install_of(terminal) else {
        return Ok(None);
    };
    if let Some(thread) = threads::shown_on(&screen, codex)
        && rollout(codex, &thread).is_some()
    {
        return Ok(Some(thread));
    }

    // Codex shows its input line before its trust dialog, and before its first prompt has run.
    if terminal.is_starting() && !has_been_briefed(terminal) {
        require_prompt(terminal, &ScreenState::Unknown)?;
    }
    Ok(None)
}

fn has_been_briefed(terminal: Terminal<'_>) -> bool {
    let briefings = terminal.home.briefings(&terminal.session.name);
    !briefings.channels.is_empty()
}

#[async_trait]
impl Program for CodexCli {
    fn facts(&self) -> Facts {
        Facts {
            provider: "codex",
            title: "Codex",
            commands: &["codex"],
            login: "codex login",
            shell_marker: Some("CODEX_THREAD_ID"),
            adapter: Some("@agentclientprotocol/codex-acp@2.14.1"),
            acp_arguments: &[],
            modes: Modes {
                asking: "read-only",
                editing: &["workspace-write"],
                sandboxed: &["agent-full-access"],
                ..Facts::PLAIN.modes
            },
            route: Some(RouteFacts {
                tested_headless: "2.14.1",
                tested_terminal: "0.177.4",
                reports_each_command: false,
                starts_servers: false,
                unread_notes: &["AGENTS.md", "AGENTS.override.md"],
            }),
            folder_files: &[".codex"],
            interface: Some(INTERFACE),
            expense: record::expense,
            failure: record::failure,
            ..Facts::PLAIN
        }
    }

    fn trusts(&self, setup: &HeadlessSetup<'_>) -> bool {
        user_settings(&setup.env).is_ok_and(|settings| is_trusted(&[settings], setup.dir))
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        let mut overrides = config::read_variable(&setup.env, "CODEX_CONFIG")?;
        let layers = ConfigLayers::of_headless(setup, overrides.clone())?;
        set_trust_level(setup, &mut overrides);

        // The adapter's other modes would write in the folder even though the user has made Codex
        // read-only, so only the read-only mode is used.
        if layers.sandbox().is_some_and(is_read_only) {
            setup.modes.editing = &["read-only"];
            setup.modes.open = &["read-only"];
            setup.modes.sandboxed = &["read-only"];
        }

        if let Some(wrappers) = &setup.wrappers {
            let codex = sandbox::find_codex(&setup.env)?;
            setup.launcher = sandbox::launcher(wrappers, &codex, &mut setup.env)?;
        } else {
            let session = setup.env.text("DESK_SESSION_ID").unwrap_or_default();
            let home = setup.home.path().to_string_lossy();
            let identity = [("DESK_HOME", &*home), ("DESK_SESSION_ID", session)];
            let passing = layers.settings_passing_variables(&identity);
            merge(&mut overrides, passing.into_iter().collect());
        }
        setup.env.set("CODEX_CONFIG", overrides.to_string());

        // The adapter drops desk's MCP server if the user has one of the same name. This variable
        // makes it merge the two. If the user's is remote or turned off, desk's takes another name.
        setup.env.set("DISABLE_MCP_CONFIG_FILTERING", "true");
        setup.is_server_name_taken = layers.find("/mcp_servers/desk/url").is_some()
            || layers.find("/mcp_servers/desk/enabled") == Some(&json!(false));
        Ok(())
    }

    /// Every terminal gets at least one `-c` override. That also keeps Codex away from its shared
    /// daemon, whose commands would all get the first terminal's environment.
    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        let needs_prompt = !has_operand(&setup.arguments);
        if setup.wrappers.is_some() {
            sandbox::distrust_folder(setup);
        }
        let layers = setup.home.or_report(ConfigLayers::of_terminal(setup).await);
        if setup.wrappers.is_some() {
            let chosen = setup.option_values(&["-s", "--sandbox"]).pop();
            let chosen = chosen
                .as_deref()
                .or(layers.as_ref().and_then(ConfigLayers::sandbox));
            sandbox::route_terminal(setup, chosen)?;
        } else if let Some(layers) = &layers {
            allow_writing_channels(setup, layers);
        }

        let layers = layers.unwrap_or_default();
        extend_status_line(setup, &layers);

        // Codex's login shell would reset the path, on which desk must be. A sandbox has its own
        // variables.
        let mut variables = Vec::new();
        if setup.wrappers.is_none() {
            for name in ["PATH", "DESK_HOME", "DESK_SESSION_ID"] {
                variables.push((name, setup.env.text(name).unwrap_or_default()));
            }
        }
        for (key, value) in layers.settings_passing_variables(&variables) {
            setup.add_option("-c", format!("{key}={value}"));
        }

        if needs_prompt {
            setup.arguments.extend(["--".into(), FIRST_PROMPT.into()]);
        }
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        setup.remove_operands_and_options("--last --all -i --image", |option| {
            usize::from(is_listed(option, VALUE_FLAGS))
        });
        setup
            .arguments
            .splice(..0, ["resume".into(), conversation.into()]);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let (codex, thread) = threads::current(terminal).await?;
        Some(Resumable {
            record: Some(rollout(codex, &thread)?),
            id: thread.to_string(),
        })
    }

    fn via(&self, setup: &mut TerminalSetup<'_>, pane: protocol::Pane) -> Via {
        let profile = setup.option_values(&["-p", "--profile"]).pop();
        Via::Codex(locate(
            setup.program.into(),
            &setup.env,
            profile,
            Binding::Pane(pane),
        ))
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        match ready_thread(terminal).await? {
            Some(_) => Ok(DeliveryMethod::Direct),
            None => Ok(DeliveryMethod::Typing),
        }
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let thread = ready_thread(terminal).await?;
        let (Some(codex), Some(thread)) = (threads::install_of(terminal), thread) else {
            return Err(Obstacle::Busy("it has just changed its thread".into()));
        };
        let dir = &terminal.session.dir;
        Ok(send(terminal.home, codex, dir, &thread, &delivery.prompt).await)
    }

    async fn typed_at(&self, terminal: Terminal<'_>) -> Option<Timestamp> {
        let (codex, thread) = threads::current(terminal).await?;
        record::typed_at(codex, &thread)
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        let Some((codex, thread)) = threads::current(terminal).await else {
            return Vec::new();
        };
        rollout(codex, &thread).into_iter().collect()
    }

    async fn conversation(&self, terminal: Terminal<'_>) -> Option<String> {
        let (codex, thread) = threads::current(terminal).await?;
        Some(record::conversation(codex, &thread))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_and_subcommands_are_told_from_options() {
        for (line, expected) in [
            ("-m big --search", false),
            ("-pwork", false),
            ("-p work hi", true),
            ("resume", true),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(has_operand(&words), expected, "{line}");
        }
    }
}
