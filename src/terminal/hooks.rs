//! Both ends of `desk hook`, which a terminal program runs to say what it is doing and to fetch a
//! prompt. The events are named as Claude Code names them.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::screen::Scene;
use super::typing::{Interface, require_prompt};
use super::{Terminal, poll, tmux, unasked};
use crate::Result;
use crate::platform::process;
use crate::prompts;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome, Stall};

use crate::protocol::agent::spending::Expense;
use crate::protocol::text::digest;

use crate::protocol::{Run, SessionName};
use crate::store::delivery::terminals::Recall;
use crate::store::{Home, RunFiles, RunPhase, RunState, Socket};

/// How often a waiting hook looks whether a newer one has taken its place.
const RELIEF_CHECK: Duration = Duration::from_millis(500);

/// The names of the shell tool.
const SHELL_TOOLS: [&str; 3] = ["Bash", "bash", "run_shell_command"];

/// Qwen Code's tools for files, and their arguments that name one. The other programs' own settings
/// keep their file tools in a worktree.
const FILE_TOOLS: [&str; 8] = [
    "edit",
    "glob",
    "grep_search",
    "list_directory",
    "notebook_edit",
    "read_file",
    "write_file",
    "zoom_image",
];
const PATH_ARGUMENTS: [&str; 5] = [
    "absolute_path",
    "file_path",
    "filepath",
    "notebook_path",
    "path",
];

/// The file of a run in which [`EventName::Spent`] is recorded, one expense a line.
pub const EXPENSES: &str = "expenses.jsonl";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum EventName {
    SessionStart,
    PostCompact,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    Stop,
    StopFailure,
    /// A status report from a plugin of ours, which can see the program's state.
    Status,
    /// Our plugin was handed a prompt just as the program stopped being ready.
    Declined,
    /// Our plugin has seen a prompt that it did not submit.
    Prompted,
    /// Our plugin reports what a call to the model took.
    Spent,
    #[default]
    #[serde(other)]
    Other,
}

/// What a program writes to a hook's stdin.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HookEvent {
    pub hook_event_name: EventName,
    /// Set inside a subagent, whose conversation is not the one to wake.
    pub agent_id: Option<String>,
    session_id: String,
    source: String,
    prompt: String,
    transcript_path: Option<PathBuf>,
    cwd: Option<PathBuf>,
    tool_name: String,
    tool_input: Value,
    phase: RunPhase,
    pub expense: Option<Expense>,
    /// With [`EventName::StopFailure`] or a status, the error that has ended the turn.
    error: Value,
}

/// What a hook says of a tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolVerdict {
    Allow,
    /// The model is told why.
    Deny(String),
}

impl HookEvent {
    pub fn shell_command(&self) -> Option<&str> {
        if SHELL_TOOLS.contains(&self.tool_name.as_str()) {
            self.tool_input["command"].as_str()
        } else {
            None
        }
    }

    /// The paths that a file tool is to touch. `None` for any other tool.
    pub fn files(&self) -> Option<Vec<&Path>> {
        let paths = PATH_ARGUMENTS
            .iter()
            .filter_map(|name| self.tool_input[name].as_str());
        FILE_TOOLS
            .contains(&self.tool_name.as_str())
            .then(|| paths.map(Path::new).collect())
    }

    /// Whether it is a shell command of ours, or one that the terminal's rules allow.
    pub fn is_unasked(&self, recall: Option<&Recall>) -> bool {
        let Some(command) = self.shell_command() else {
            return false;
        };
        let is_at_home = |recall: &&Recall| {
            self.cwd
                .as_ref()
                .is_none_or(|it| it.starts_with(&recall.dir))
        };
        let (rules, dir) = match recall.filter(is_at_home) {
            Some(recall) => (
                recall.allow.as_deref().unwrap_or_default(),
                recall.dir.as_path(),
            ),
            None => (&[][..], Path::new("")),
        };
        unasked::allows(command, &["channels", "tasks"], rules, dir)
    }

    /// The hook's output for a verdict on this event's tool call.
    pub fn reply(&self, verdict: &ToolVerdict) -> Value {
        let (decision, why) = match verdict {
            ToolVerdict::Allow => ("allow", "desk allows it"),
            ToolVerdict::Deny(why) => ("deny", why.as_str()),
        };
        let output = if self.hook_event_name == EventName::PreToolUse {
            json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": why})
        } else {
            json!({"hookEventName": "PermissionRequest", "decision": {"behavior": decision, "message": why}})
        };
        json!({ "hookSpecificOutput": output })
    }

    pub fn apply(&self, state: &mut RunState) {
        state.reported_at = jiff::Timestamp::now();
        if !self.session_id.is_empty() {
            state.conversation.clone_from(&self.session_id);
        }
        state.transcript = self.transcript_path.clone().or(state.transcript.take());
        if matches!(
            self.hook_event_name,
            EventName::UserPromptSubmit | EventName::Prompted
        ) && prompts::is_typed(&self.prompt)
        {
            state.typed_at = Some(state.reported_at);
        }
        match self.hook_event_name {
            EventName::SessionStart if self.source == "compact" => state.compactions += 1,
            EventName::PostCompact => state.compactions += 1,
            EventName::SessionStart => state.phase = RunPhase::Idle,
            EventName::UserPromptSubmit => {
                state.phase = RunPhase::Working;
                // Qwen Code also sends this with no prompt, after each tool call.
                if !self.prompt.is_empty() {
                    state.turn_events += 1;
                    state.last_prompt = digest(self.prompt.trim().as_bytes());
                }
            }
            EventName::Stop | EventName::StopFailure => {
                state.phase = RunPhase::Idle;
                state.failure = self.error.as_str().map(Into::into);
                state.turn_events += 1;
            }
            EventName::Status => {
                state.phase = self.phase;
                state.failure = self.error.as_str().map(Into::into);
            }
            EventName::Declined => state.declined += 1,
            _ => {}
        }
    }
}

/// What the server gives a hook.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub prompt: String,
    pub headline: String,
}

impl Handover {
    /// The output of a hook after a tool call, which adds the prompt to the turn under way.
    pub fn as_context(&self) -> Value {
        let output = json!({"hookEventName": "PostToolUse", "additionalContext": self.prompt});
        json!({"systemMessage": self.headline, "hookSpecificOutput": output})
    }
}

/// A hook's end of a socket. The newest hook has it.
pub struct Listener {
    files: RunFiles,
    socket: Socket,
    listener: UnixListener,
    id: u64,
}

impl Listener {
    pub fn bind(home: &Home, session: &SessionName, socket: Socket) -> Result<Self> {
        let files = RunFiles::open(home, session)?;
        let (listener, id) = files.bind(socket, |path| UnixListener::bind(path))?;
        Ok(Self {
            files,
            socket,
            listener,
            id,
        })
    }

    /// Waits for a prompt. Returns `None` once a newer hook takes over, or the program has gone.
    pub async fn receive(self, run: Run) -> Option<Handover> {
        while self.files.socket_id(self.socket) == Some(self.id) && process::is_alive(run) {
            if let Ok(Ok((server, _))) = timeout(RELIEF_CHECK, self.listener.accept()).await
                && let Ok(handover) = take(server).await
            {
                return Some(handover);
            }
        }
        None
    }
}

async fn take(mut server: UnixStream) -> io::Result<Handover> {
    let mut bytes = Vec::new();
    server.read_to_end(&mut bytes).await?;
    let handover = serde_json::from_slice(&bytes)?;
    server.write_u8(1).await?;
    Ok(handover)
}

/// The server's end, for a program whose hooks have reported.
pub struct Hooked<'a> {
    pub terminal: Terminal<'a>,
    pub files: RunFiles,
    pub state: RunState,
}

impl<'a> Hooked<'a> {
    /// Returns `None` if no hook has run in time, as when the user has turned hooks off.
    pub async fn find(
        terminal: Terminal<'a>,
        interface: Interface,
    ) -> Result<Option<Self>, Obstacle> {
        tmux::require_running(&terminal.session.name, terminal.pane).await?;
        let hooked = Self::require(terminal);
        if hooked.is_err() && terminal.is_starting() {
            let screen = tmux::require_screen(terminal.pane).await?;
            let is_dialog = interface.scene_of(terminal, &screen) == Scene::Dialog;
            require_prompt(
                terminal,
                if is_dialog {
                    &Scene::Dialog
                } else {
                    &Scene::Unknown
                },
            )?;
        }
        Ok(hooked.ok())
    }

    pub fn require(terminal: Terminal<'a>) -> Result<Self, Obstacle> {
        let files = terminal.files()?;
        let state = files
            .state()
            .ok_or_else(|| Obstacle::Booting("no hook has run".into()))?;
        Ok(Self {
            terminal,
            files,
            state,
        })
    }

    pub async fn connect(&self, socket: Socket) -> Option<UnixStream> {
        UnixStream::connect(self.files.socket_path(socket).ok()?)
            .await
            .ok()
    }

    /// The hook that is waiting after a tool call, if there is one.
    pub async fn mid_turn(&self) -> Result<UnixStream, Obstacle> {
        let later = || Obstacle::Busy("it takes messages after its next tool call or turn".into());
        self.connect(Socket::MidTurn).await.ok_or_else(later)
    }

    /// Waits until the program has taken a prompt. `verdict` is asked with each new state.
    pub async fn await_uptake<F: Future<Output = Option<Outcome>>>(
        &self,
        patience: Duration,
        verdict: impl Fn(RunState) -> F,
    ) -> Outcome {
        let Terminal { session, pane, .. } = self.terminal;
        let check = || async {
            let outcome = verdict(self.files.state()?).await;
            outcome.or_else(|| Some(tmux::require_alive(&session.name, pane).err()?.into()))
        };
        poll(patience, check)
            .await
            .unwrap_or(Outcome::Stuck(Stall::NotTaken))
    }

    /// Waits until the program reports that it has started a turn with exactly this prompt.
    pub async fn await_prompt(&self, patience: Duration, prompt: &str) -> Outcome {
        let before = &self.state;
        let wanted = digest(prompt.trim().as_bytes());
        let verdict = |now: RunState| async move {
            if now.declined != before.declined {
                return Some(Outcome::Busy("it has just stopped being ready".into()));
            }
            let is_taken = now.turn_events != before.turn_events && now.last_prompt == wanted;
            is_taken.then_some(Outcome::Delivered)
        };
        self.await_uptake(patience, verdict).await
    }
}

/// Gives a hook the prompt. A hook passes nothing on until it has confirmed.
pub async fn hand_over(mut hook: UnixStream, delivery: &Delivery) -> Result<(), Obstacle> {
    let Delivery {
        prompt, headline, ..
    } = delivery.clone();
    // The prompt is sent as JSON, so that the hook can tell whether it was cut off.
    let handed = async {
        hook.write_all(&serde_json::to_vec(&Handover { prompt, headline })?)
            .await?;
        hook.shutdown().await?;
        hook.read_u8().await
    };
    let gone = |_| Obstacle::Busy("its hook ended before it took the prompt".into());
    handed.await.map(drop).map_err(gone)
}
