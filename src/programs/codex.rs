//! Codex. Its terminal is reached through its own queue, `codex queue`, with no keystrokes.

pub mod record;
mod sandbox;

use jiff::Timestamp;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use self::record::rollout;
use super::config::{self, merge};
use super::program::{Facts, Program, DeliveryMethod};
use super::route::RouteFacts;
use super::setup::is_listed;
use super::{HeadlessSetup, Modes, TerminalSetup};
use crate::environment::{Environment, checkout_of, checkouts_of};
use crate::platform::child::{Group, describe_exit, tail};
use crate::protocol::agent::turn::Ending;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome, Stall};
use crate::protocol::{self, Binding, ThreadId, Via};
use crate::store::Home;
use crate::store::delivery::terminals::Resumable;
use crate::terminal::screen::{ScreenState, Screen, squeeze};
use crate::terminal::interface::{Interface, require_prompt};
use crate::terminal::{Terminal, PICKUP_TIMEOUT, poll, tmux};
use crate::{Error, Result};

/// The folder that has a file for each open thread.
const OPEN_THREADS: &str = "thread-writer-locks";

/// What its status line shows unless the user has chosen otherwise.
const USUAL_STATUS: [&str; 2] = ["model-with-reasoning", "current-dir"];

/// The prompt that starts a thread, which has no queue before its first prompt.
const FIRST_PROMPT: &str = "[desk] Messages from desk channels will arrive here. Say only: ready";

const SETTINGS_PATIENCE: Duration = Duration::from_secs(30);

/// The options that take a value.
const VALUE_FLAGS: &str = "-c --config --enable --disable --remote --remote-auth-token-env --env -i \
    --image -m --model --local-provider -p --profile -s --sandbox -C --cd --add-dir -a \
    --ask-for-approval";

pub struct CodexCli;

const INTERFACE: Interface = Interface {
    auto_answer: sandbox::auto_answer,
    is_loading: sandbox::is_loading,
    ..Interface::of(classify)
};

fn classify(screen: &Screen) -> ScreenState {
    // The last turn stands between the last two markers.
    let is_plain = |line: &&str| !line.starts_with('›');
    let mut last_turn = screen
        .last_lines()
        .skip_while(is_plain)
        .skip(1)
        .take_while(is_plain);
    let has_spinner = screen
        .title
        .starts_with(|c| ('\u{2801}'..='\u{28ff}').contains(&c));
    let is_working = has_spinner || squeeze(&screen.below_cursor().concat()).contains("·Working");
    match screen.state_at_marker() {
        _ if screen.title.contains("Action Required") => ScreenState::Dialog,
        ScreenState::Prompt | ScreenState::Draft(_) if !screen.cursor.is_visible => ScreenState::Dialog,
        ScreenState::Prompt | ScreenState::Draft(_) if is_working || screen.shows_interrupt_hint(5) => ScreenState::Busy,
        ScreenState::Prompt if last_turn.any(|line| line.starts_with("■ Conversation interrupted")) => {
            ScreenState::Interrupted
        }
        scene => scene,
    }
}

fn own_folder(env: &Environment) -> PathBuf {
    let folder = env.path_or("CODEX_HOME", ".codex");
    std::path::absolute(&folder).unwrap_or(folder)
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
        codex_home: own_folder(env),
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

/// The user's settings, one layer for each file and the strongest first.
#[derive(Default)]
struct Layers {
    active: Vec<Value>,
    /// The layers of a project that is not trusted yet.
    waiting: Vec<Value>,
}

impl Layers {
    /// Codex knows best how its files and flags combine, so we ask it.
    async fn ask(setup: &mut TerminalSetup<'_>) -> Option<Vec<Value>> {
        let dir = setup
            .dir
            .join(setup.option(&["-C", "--cd"]).pop().unwrap_or_default());
        let mut command = Command::new(setup.program);
        setup.env.apply(command.as_std_mut()).arg("app-server");
        for setting in setup.option(&["-c", "--config"]) {
            command.args(["-c", &setting]);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut group = Group::spawn(&mut command).ok()?;
        let (mut stdin, stdout) = group.child.stdin.take().zip(group.child.stdout.take())?;
        let hello = json!({
            "clientInfo": {"name": "desk", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true},
        });
        let wanted = json!({"cwd": dir.to_string_lossy(), "includeLayers": true});
        for request in [
            json!({"id": 0, "method": "initialize", "params": hello}),
            json!({"method": "initialized"}),
            json!({"id": 1, "method": "config/read", "params": wanted}),
        ] {
            stdin
                .write_all(format!("{request}\n").as_bytes())
                .await
                .ok()?;
        }
        let mut lines = BufReader::new(stdout).lines();
        loop {
            let reply: Value = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
            if reply["id"] == 1 {
                return reply["result"]["layers"].as_array().cloned();
            }
        }
    }

    async fn read(setup: &mut TerminalSetup<'_>) -> Result<Self> {
        let listed = tokio::time::timeout(SETTINGS_PATIENCE, Self::ask(setup)).await;
        let listed = listed.ok().flatten().ok_or_else(|| {
            Error::failed("Codex did not tell its settings, so its sandbox is left as it is")
                .hint("to let it post, open channels/ in desk's home to its sandbox")
        })?;
        // That request takes no profile, so we add it. It ranks just above the user's own file.
        let profile = setup.option(&["-p", "--profile"]).pop();
        let mut profile =
            profile.map(|name| own_folder(&setup.env).join(format!("{name}.config.toml")));
        let mut layers = Self::default();
        for mut layer in listed {
            if let Some(file) = profile.take_if(|_| layer["name"]["type"] == "user") {
                layers.active.push(config::read_toml(&file)?);
            }
            if layer["disabledReason"].is_null() {
                layers.active.push(layer["config"].take())
            } else {
                layers.waiting.push(layer["config"].take())
            }
        }
        Ok(layers)
    }

    fn find(&self, pointer: &str) -> Option<&Value> {
        self.active.iter().find_map(|layer| layer.pointer(pointer))
    }

    /// The sandbox mode or the permission profile that one layer selects.
    fn sandbox_of(layer: &Value) -> Option<&str> {
        layer["default_permissions"]
            .as_str()
            .or(layer["sandbox_mode"].as_str())
    }

    fn sandbox(&self) -> Option<&str> {
        let mut waiting = self.waiting.iter().filter_map(Self::sandbox_of);
        let strict = waiting.find(|name| name.ends_with("read-only"));
        strict.or_else(|| self.active.iter().find_map(Self::sandbox_of))
    }

    /// The settings that give its shell commands these variables, whatever the user filters out.
    fn passing(&self, variables: &[(&str, String)]) -> Vec<(String, Value)> {
        let key = |name: &str| format!("shell_environment_policy.{name}");
        let names = || variables.iter().map(|(name, _)| *name);
        let mut settings: Vec<_> = variables
            .iter()
            .map(|(name, value)| (key(&format!("set.{name}")), json!(value)))
            .collect();
        let kept = self
            .find("/shell_environment_policy/include_only")
            .map(config::strings);
        let kept: Vec<&str> = kept.into_iter().flatten().collect();
        let filters = self
            .active
            .iter()
            .filter_map(|layer| layer["shell_environment_policy"]["filters"].as_object());
        if filters
            .flat_map(|filters| filters.values())
            .any(|action| action == "include")
        {
            settings
                .extend(names().map(|name| (key(&format!("filters.{name}")), json!("include"))));
        } else if !kept.is_empty() {
            settings.push((
                key("include_only"),
                kept.into_iter().chain(names()).collect(),
            ));
        }
        settings
    }
}

/// Lets its commands write `channels/`, and nothing more than they could before.
fn open_channels(setup: &mut TerminalSetup<'_>, layers: &Layers) {
    let channels = setup.home.channels_path();
    let has = |flag: &str| setup.arguments.iter().any(|word| word == flag);
    let is_preset = [
        "--approve-for-me",
        "--yolo",
        "--dangerously-bypass-approvals-and-sandbox",
    ];
    if is_preset.into_iter().any(has) {
        return setup.add_option("--add-dir", channels);
    }
    let chosen = setup.option(&["-s", "--sandbox"]).pop();
    // Outside a project, a workspace setting with no mode leaves Codex read-only.
    let is_idle_setting = layers.find("/sandbox_workspace_write").is_some()
        && checkout_of(setup.dir).is_none()
        && layers.waiting.is_empty()
        && !is_trusted(layers.active.iter(), setup.dir);
    let base = match chosen.as_deref().or(layers.sandbox()) {
        Some("workspace-write" | ":workspace" | "danger-full-access" | ":danger-full-access") => {
            return setup.add_option("--add-dir", channels);
        }
        None if !is_idle_setting => {
            // This is its default, but without it Codex refuses --add-dir until trust is decided.
            setup.add_option("-c", "sandbox_mode=\"workspace-write\"");
            return setup.add_option("--add-dir", channels);
        }
        None | Some("read-only") => ":read-only",
        Some(profile) => profile,
    };
    let [base, channels] = [json!(base), json!(channels.to_string_lossy())];
    setup.take_option(&["-s", "--sandbox"]);
    let profile =
        format!("permissions.desk={{extends={base},filesystem={{{channels}=\"write\"}}}}");
    setup.add_option("-c", profile);
    setup.add_option("-c", "default_permissions=\"desk\"");
}

fn is_trusted<'a>(layers: impl Iterator<Item = &'a Value> + Clone, dir: &Path) -> bool {
    let level_of = |folder: PathBuf| {
        let folder = folder.to_string_lossy();
        layers
            .clone()
            .find_map(|layer| layer["projects"][folder.as_ref()]["trust_level"].as_str())
    };
    std::iter::once(dir.to_owned())
        .chain(checkouts_of(dir))
        .find_map(level_of)
        == Some("trusted")
}

fn open_threads(codex: &protocol::Codex) -> impl Iterator<Item = ThreadId> {
    let entries = fs::read_dir(codex.codex_home.join(OPEN_THREADS))
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .strip_suffix(".lock")?
            .parse()
            .ok()
    })
}

/// The thread that the status line names. That follows `/new` and `/resume`.
fn shown_thread(codex: &protocol::Codex, screen: &Screen) -> Option<ThreadId> {
    let status = squeeze(&screen.below_cursor().concat());
    open_threads(codex).find(|id| status.contains(id.as_str()))
}

pub fn require_open(codex: &protocol::Codex, thread: &ThreadId) -> Result<(), Obstacle> {
    let closed = || Obstacle::Offline(format!("Codex does not have the thread {thread} open"));
    open_threads(codex)
        .find(|open| open == thread)
        .map(drop)
        .ok_or_else(closed)
}

/// Queues a prompt, and waits until it stands in the thread's record.
pub async fn send(
    home: &Home,
    codex: &protocol::Codex,
    dir: &Path,
    thread: &ThreadId,
    prompt: &str,
) -> Outcome {
    let record = rollout(codex, thread).and_then(|file| Some((file.metadata().ok()?.len(), file)));
    let mut command = Command::new(&codex.program);
    Environment::for_work_in(home, dir).apply(command.as_std_mut());
    command
        .env("CODEX_HOME", &codex.codex_home)
        .env("PATH", &codex.path);
    command.args([
        "queue",
        "--thread",
        thread.as_str(),
        &format!("--message={prompt}"),
    ]);
    command.args(
        codex
            .profile
            .iter()
            .map(|profile| format!("--profile={profile}")),
    );
    command.current_dir(if dir.is_dir() { dir } else { Path::new("/") });
    let queued = queue(&mut command).await.unwrap_or_else(|cause| {
        Outcome::Failed(format!("cannot run {}: {cause}", codex.program.display()))
    });
    let (Outcome::Delivered, Some((length, file))) = (&queued, record) else {
        return queued;
    };
    let text = json!(prompt).to_string();
    let is_taken = || async {
        let now = rollout(codex, thread)?;
        let start = if now == file { length } else { 0 };
        (config::count_after(&now, start, text.trim_matches('"')) > 0).then_some(Outcome::Delivered)
    };
    poll(PICKUP_TIMEOUT, is_taken)
        .await
        .unwrap_or(Outcome::Stuck(Stall::NotTaken))
}

async fn queue(command: &mut Command) -> std::io::Result<Outcome> {
    let stderr = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(stderr.try_clone()?);
    let mut group = Group::spawn(command)?;
    let status = group.child.wait().await?;
    let said = tail(&stderr);
    // It may have started Codex's daemon, which is not ours to end.
    group.release();
    Ok(match status.code() {
        Some(0) => Outcome::Delivered,
        Some(_) if said.contains("no rollout found") => Outcome::Booting(
            "this Codex thread takes messages after its first prompt; type one".into(),
        ),
        Some(_) => Outcome::Failed(describe_exit("codex queue", status, &said)),
        None => Outcome::Unknown(describe_exit("codex queue", status, &said)),
    })
}

fn registered(terminal: Terminal<'_>) -> Option<&protocol::Codex> {
    if let Via::Codex(codex) = &terminal.session.via {
        Some(codex)
    } else {
        None
    }
}

async fn present_thread(terminal: Terminal<'_>) -> Option<(&protocol::Codex, ThreadId)> {
    let codex = registered(terminal)?;
    Some((
        codex,
        shown_thread(codex, &tmux::screen(terminal.pane).await?)?,
    ))
}

/// The thread that can be queued to now. `None` if the prompt must be typed.
async fn ready_thread(terminal: Terminal<'_>) -> Result<Option<ThreadId>, Obstacle> {
    tmux::require_running(&terminal.session.name, terminal.pane).await?;
    let screen = tmux::require_screen(terminal.pane).await?;
    // Codex would take each waiting notice as a turn of its own, and parks them all at an Esc.
    let scene = INTERFACE.state_of(terminal, &screen);
    if !matches!(scene, ScreenState::Draft(_)) {
        require_prompt(terminal, &scene)?;
    }
    let Some(codex) = registered(terminal) else {
        return Ok(None);
    };
    let thread = shown_thread(codex, &screen).filter(|id| rollout(codex, id).is_some());
    // It shows its input line before its trust dialog, and before its first prompt has run.
    let is_new = || {
        terminal
            .home
            .briefings(&terminal.session.name)
            .channels
            .is_empty()
    };
    if thread.is_none() && terminal.is_starting() && is_new() {
        require_prompt(terminal, &ScreenState::Unknown)?;
    }
    Ok(thread)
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
                unread_notes: &["AGENTS.md"],
            }),
            folder_files: &[".codex"],
            interface: Some(INTERFACE),
            expense: record::expense,
            failure: record::failure,
            ..Facts::PLAIN
        }
    }

    fn trusts(&self, setup: &HeadlessSetup<'_>) -> bool {
        let settings = config::read_toml(&own_folder(&setup.env).join("config.toml"));
        is_trusted(settings.iter(), setup.dir)
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        let mut settings =
            config::parse_json(setup.env.text("CODEX_CONFIG").unwrap_or_default())
                .map_err(|cause| Error::refused(format!("CODEX_CONFIG is invalid: {cause}")))?;
        let mut layers = Layers {
            active: vec![settings.clone()],
            waiting: Vec::new(),
        };
        let top = checkout_of(setup.dir).unwrap_or(setup.dir);
        for folder in setup
            .dir
            .ancestors()
            .take_while(|folder| folder.starts_with(top))
        {
            // A team's agent must not be stopped by a file that it has written itself.
            let folder = match &setup.checkout {
                Some(checkout) if setup.is_untrusted_worktree() => checkout,
                _ => folder,
            };
            let layer = config::read_toml(&folder.join(".codex/config.toml"))?;
            if setup.has_untrusted_files() || setup.is_untrusted_worktree() {
                layers.waiting.push(layer);
            } else {
                layers.active.push(layer);
            }
        }
        layers.active.push(config::read_toml(
            &own_folder(&setup.env).join("config.toml"),
        )?);

        // The adapter would trust any folder, and write in it whatever the user's sandbox is.
        if setup.has_untrusted_files() || setup.is_untrusted_worktree() || setup.is_trusted {
            let level = if setup.is_trusted {
                "trusted"
            } else {
                "untrusted"
            };
            for folder in [setup.dir, top].map(Path::to_string_lossy) {
                merge(
                    &mut settings,
                    json!({"projects": {folder: {"trust_level": level}}}),
                );
            }
        }
        if layers
            .sandbox()
            .is_some_and(|name| name.ends_with("read-only"))
        {
            setup.modes.editing = &["read-only"];
            setup.modes.open = &["read-only"];
            setup.modes.sandboxed = &["read-only"];
        }
        if let Some(entrance) = &setup.entrance {
            setup.launcher = sandbox::launcher(
                entrance,
                sandbox::find_codex(&setup.env)?.as_path(),
                &mut setup.env,
            )?;
        } else {
            let session = setup
                .env
                .text("DESK_SESSION_ID")
                .unwrap_or_default()
                .to_owned();
            let home = setup.home.path().to_string_lossy().into_owned();
            let identity = [("DESK_HOME", home), ("DESK_SESSION_ID", session)];
            merge(
                &mut settings,
                layers.passing(&identity).into_iter().collect(),
            );
        }
        setup.env.set("CODEX_CONFIG", settings.to_string());

        // The adapter drops our MCP server if the user has one of its name. With this, it merges them.
        setup.env.set("DISABLE_MCP_CONFIG_FILTERING", "true");
        setup.is_server_name_taken = layers.find("/mcp_servers/desk/url").is_some()
            || layers.find("/mcp_servers/desk/enabled") == Some(&json!(false));
        Ok(())
    }

    /// With overrides Codex keeps away from its shared daemon, whose commands would all get the
    /// first terminal's environment.
    async fn set_up_terminal(&self, setup: &mut TerminalSetup<'_>) -> Result<()> {
        let needs_prompt = !has_operand(&setup.arguments);
        if setup.entrance.is_some() {
            sandbox::distrust_folder(setup);
        }
        let layers = setup.home.or_report(Layers::read(setup).await);
        if setup.entrance.is_some() {
            let chosen = setup.option(&["-s", "--sandbox"]).pop();
            let chosen = chosen
                .as_deref()
                .or(layers.as_ref().and_then(Layers::sandbox));
            sandbox::route_terminal(setup, chosen)?;
        } else if let Some(layers) = &layers {
            open_channels(setup, layers);
        }
        let layers = layers.unwrap_or_default();
        // Its login shell would reset the path, on which desk must be. A sandbox has its own variables.
        let names: &[&str] = if setup.entrance.is_some() {
            &[]
        } else {
            &["PATH", "DESK_HOME", "DESK_SESSION_ID"]
        };
        let value =
            |name: &&'static str| (*name, setup.env.text(name).unwrap_or_default().to_owned());
        let variables = Vec::from_iter(names.iter().map(value));
        let mut status = vec!["thread-id", "run-state"];
        let theirs = layers
            .find("/tui/status_line")
            .cloned()
            .unwrap_or(json!(USUAL_STATUS));
        let others: Vec<&str> = config::strings(&theirs)
            .filter(|it| !status.contains(it))
            .collect();
        status.extend(others);
        setup.add_option("-c", format!("tui.status_line={}", json!(status)));
        for (key, value) in layers.passing(&variables) {
            setup.add_option("-c", format!("{key}={value}"));
        }
        if needs_prompt {
            setup.arguments.extend(["--".into(), FIRST_PROMPT.into()]);
        }
        Ok(())
    }

    fn resume(&self, setup: &mut TerminalSetup<'_>, conversation: &str) {
        setup.keep_options("--last --all -i --image", |option| {
            is_listed(option, VALUE_FLAGS).into()
        });
        setup
            .arguments
            .splice(..0, ["resume".into(), conversation.into()]);
    }

    async fn resumable(&self, terminal: Terminal<'_>) -> Option<Resumable> {
        let (codex, thread) = present_thread(terminal).await?;
        Some(Resumable {
            record: Some(rollout(codex, &thread)?),
            id: thread.to_string(),
        })
    }

    fn via(&self, setup: &mut TerminalSetup<'_>, pane: protocol::Pane) -> Via {
        let profile = setup.option(&["-p", "--profile"]).pop();
        Via::Codex(locate(
            setup.program.into(),
            &setup.env,
            profile,
            Binding::Pane(pane),
        ))
    }

    async fn probe(&self, terminal: Terminal<'_>) -> Result<DeliveryMethod, Obstacle> {
        Ok(ready_thread(terminal)
            .await?
            .map_or(DeliveryMethod::Typing, |_| DeliveryMethod::Direct))
    }

    async fn send(&self, terminal: Terminal<'_>, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let (Some(codex), Some(thread)) = (registered(terminal), ready_thread(terminal).await?)
        else {
            return Err(Obstacle::Busy("it has just changed its thread".into()));
        };
        Ok(send(
            terminal.home,
            codex,
            &terminal.session.dir,
            &thread,
            &delivery.prompt,
        )
        .await)
    }

    async fn typed_at(&self, terminal: Terminal<'_>) -> Option<Timestamp> {
        let (codex, thread) = present_thread(terminal).await?;
        record::typed_at(codex, &thread)
    }

    async fn records(&self, terminal: Terminal<'_>) -> Vec<PathBuf> {
        Vec::from_iter(
            present_thread(terminal)
                .await
                .and_then(|(codex, id)| rollout(codex, &id)),
        )
    }

    async fn conversation(&self, terminal: Terminal<'_>) -> Option<String> {
        let (codex, thread) = present_thread(terminal).await?;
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
