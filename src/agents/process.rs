//! One agent process, and the ACP connection to it. Several sessions may share it.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    CancelNotification, ClientCapabilities, Implementation, InitializeRequest,
};
use agent_client_protocol::{self as acp, Lines, UntypedMessage};
use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};
use tokio::sync::{OnceCell, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::dialect;
use super::failures::AgentError;
use super::frames;
use super::inbox::{Incoming, SessionInboxes};
use super::log::AgentLog;
use super::plan::Launch;
use super::providers::Provider;
use crate::error::Result;
use crate::platform::child::{Group, OwnTmux};
use crate::protocol::agent::turn::Ending;

/// How long an agent has to save its session once its stdin closes. Codex takes two seconds.
const CLOSE_GRACE: Duration = Duration::from_millis(2500);

/// How long to wait for an exited process's last output, since a child may hold its pipe open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// With more updates than this waiting in inboxes, the agent's output is read slowly.
const MAX_BACKLOG: usize = 256;

#[derive(Clone, Debug)]
pub struct ProcessExit {
    /// The ending of a turn that the exit has cut short.
    pub ending: Ending,
    /// Whether desk killed the process.
    pub was_killed: bool,
}

/// Why a request has no result.
#[derive(Clone, Debug)]
pub enum RpcFailure {
    /// The agent replied with an error.
    Refused(AgentError),
    Exited(ProcessExit),
}

pub type RpcReply = BoxFuture<'static, Result<Value, RpcFailure>>;

/// The optional parts of ACP that an agent supports.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub load: bool,
    pub resume: bool,
    pub close: bool,
    pub system_prompt: bool,
    pub steering: bool,
    pub images: bool,
}

impl Capabilities {
    fn in_handshake(reply: &Value) -> Self {
        let is_supported = |value: &Value| value.is_object() || *value == true;
        let agent = &reply["agentCapabilities"];
        let sessions = &agent["sessionCapabilities"];
        Self {
            load: is_supported(&agent["loadSession"]),
            resume: is_supported(&sessions["resume"]),
            close: is_supported(&sessions["close"]),
            system_prompt: is_supported(&sessions["systemPrompt"]),
            steering: is_supported(&reply["_meta"]["steering"]["supported"]),
            images: is_supported(&agent["promptCapabilities"]["image"]),
        }
    }
}

/// Dropping this closes the agent's stdin, and soon after kills what is left of the process.
pub struct AgentProcess {
    connection: ConnectionTo<acp::Agent>,
    inboxes: SessionInboxes,
    client_meta: Option<Map<String, Value>>,
    capabilities: OnceCell<Capabilities>,
    /// The version that the agent has named in the handshake.
    pub version: OnceLock<String>,
    kill: watch::Sender<bool>,
    exit: watch::Receiver<Option<ProcessExit>>,
}

impl AgentProcess {
    pub async fn start(provider: &Provider, launch: &Launch, log: File) -> Result<Self, Ending> {
        if !launch.dir.is_dir() {
            return Err(Ending::NotRun {
                message: format!("the folder {} is gone", launch.dir.display()),
                hint: Some("choose another: ta agent move NAME DIR".into()),
            });
        }
        provider.check_command(&launch.env, &launch.dir)?;

        let spawned = Self::spawn(launch, AgentLog::new(log)).await;
        spawned.map_err(|cause| Ending::NotRun {
            message: format!("cannot run {}: {cause}", launch.command),
            hint: None,
        })
    }

    async fn spawn(launch: &Launch, log: AgentLog) -> io::Result<Self> {
        let mut command = piped_command(launch);
        let own_tmux = OwnTmux::unless_running(&mut command)?;
        let mut group = Group::spawn(&mut command)?;
        let stdin = group.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stdout = group.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let stderr = group.child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;

        let stderr_task = tokio::spawn(log.clone().copy_stderr(stderr));
        let (outgoing, outgoing_lines) = futures::channel::mpsc::unbounded::<String>();
        let stdin_task = tokio::spawn(write_lines(outgoing_lines, stdin));

        // Each update that waits in an inbox holds a clone of this, so its count is the backlog.
        let backlog = Arc::new(());
        let backlog_counter = Arc::downgrade(&backlog);
        let is_behind = move || backlog_counter.strong_count() > MAX_BACKLOG;
        let incoming = frames::read(stdout, log.clone(), is_behind);
        let transport = Lines::new(outgoing.sink_map_err(io::Error::other), incoming);

        let inboxes = SessionInboxes::default();
        let (connected, connection) = oneshot::channel();
        let connection_task = tokio::spawn(
            inboxes
                .clone()
                .run_connection(transport, backlog, connected),
        );

        let (kill, kill_requested) = watch::channel(false);
        let (exited, exit) = watch::channel(None);
        let supervisor = ProcessSupervisor {
            group,
            own_tmux,
            stdin_task,
            stderr_task,
            connection_task,
            log,
            inboxes: inboxes.clone(),
            kill_requested,
            exited,
        };
        tokio::spawn(supervisor.run());

        Ok(Self {
            connection: connection.await.map_err(|_| io::ErrorKind::BrokenPipe)?,
            inboxes,
            client_meta: launch.client_meta.clone(),
            capabilities: OnceCell::new(),
            version: OnceLock::new(),
            kill,
            exit,
        })
    }

    /// Returns the agent's capabilities, performing the handshake on first use.
    pub async fn capabilities(&self) -> Result<Capabilities, RpcFailure> {
        let capabilities = self.capabilities.get_or_try_init(|| self.handshake());
        capabilities.await.copied()
    }

    async fn handshake(&self) -> Result<Capabilities, RpcFailure> {
        let request = InitializeRequest::new(ProtocolVersion::V1)
            .client_capabilities(ClientCapabilities::new().meta(self.client_meta.clone()))
            .client_info(Implementation::new("ta", env!("CARGO_PKG_VERSION")));
        let mut request = json!(request);
        // Without this, an adapter's warnings arrive as part of the answer.
        request["clientCapabilities"]["session"]["notices"] = json!({});

        let reply = self.request("initialize", request).await?;
        let version = reply["agentInfo"]["version"].as_str().unwrap_or("?");
        self.version.get_or_init(|| version.into());
        Ok(Capabilities::in_handshake(&reply))
    }

    /// Sends a request at once. The reply is untyped, because the SDK's types refuse a stop reason
    /// that they do not know, and lack fields that agents send.
    pub fn request(&self, method: &str, params: impl Serialize) -> RpcReply {
        let message = UntypedMessage::new(method, params);
        let sent = message.map(|message| self.connection.send_request(message));
        let exited = self.exited();

        async move {
            let mut exited = std::pin::pin!(exited);
            let reply = tokio::select! {
                biased;
                reply = async { sent?.block_task().await } => reply,
                exit = &mut exited => return Err(RpcFailure::Exited(exit)),
            };
            match reply {
                Ok(reply) => Ok(reply),
                Err(error) if is_disconnect(&error) => Err(RpcFailure::Exited(exited.await)),
                Err(error) => Err(RpcFailure::Refused(agent_error(&error))),
            }
        }
        .boxed()
    }

    /// Asks the agent to stop a session's turn.
    pub fn cancel(&self, session: &str) {
        let notification = CancelNotification::new(session.to_owned());
        let _ = self.connection.send_notification(notification);
    }

    /// Returns the inbox of one session, which closes when the process ends.
    pub fn subscribe(&self, session: &str) -> mpsc::UnboundedReceiver<Incoming> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let mut senders = self.inboxes.lock();
        senders.retain(|_, sender| !sender.is_closed());
        if self.exit.borrow().is_none() {
            senders.insert(session.to_owned(), sender);
        }
        inbox
    }

    pub fn is_alive(&self) -> bool {
        self.exit.borrow().is_none() && !*self.kill.borrow()
    }

    pub fn kill(&self) {
        self.kill.send_replace(true);
    }

    /// Returns a future for the process's exit. The future does not keep the process alive.
    pub fn exited(&self) -> impl Future<Output = ProcessExit> + use<> {
        let mut exit = self.exit.clone();
        async move {
            if let Ok(known) = exit.wait_for(Option::is_some).await
                && let Some(known) = &*known
            {
                return known.clone();
            }
            // The supervisor was dropped, which happens when the runtime shuts down.
            ProcessExit {
                ending: Ending::Cancelled,
                was_killed: false,
            }
        }
    }
}

/// The task that owns a process, ends it, and announces its exit.
struct ProcessSupervisor {
    group: Group,
    own_tmux: Option<OwnTmux>,
    stdin_task: JoinHandle<()>,
    stderr_task: JoinHandle<()>,
    connection_task: JoinHandle<()>,
    log: AgentLog,
    inboxes: SessionInboxes,
    /// This channel closes when the [`AgentProcess`] is dropped.
    kill_requested: watch::Receiver<bool>,
    exited: watch::Sender<Option<ProcessExit>>,
}

impl ProcessSupervisor {
    async fn run(mut self) {
        // How long the process may take to exit by itself depends on what ends it.
        let grace = tokio::select! {
            _ = self.group.child.wait() => Duration::ZERO,
            _ = &mut self.connection_task => DRAIN_TIMEOUT,
            request = self.kill_requested.wait_for(|kill| *kill) => match request {
                Ok(_) => Duration::ZERO,
                // The `AgentProcess` was dropped, so this is an orderly shutdown.
                Err(_) => CLOSE_GRACE,
            },
        };

        // Aborting this task closes stdin, which asks the agent to exit.
        self.stdin_task.abort();
        let status = match timeout(grace, self.group.child.wait()).await {
            Ok(Ok(status)) => status.to_string(),
            _ => "it closed its output".into(),
        };
        // These kill whatever is left.
        drop(self.group);
        drop(self.own_tmux);

        if !self.connection_task.is_finished() {
            let _ = timeout(DRAIN_TIMEOUT, &mut self.connection_task).await;
        }
        self.connection_task.abort();
        let _ = timeout(DRAIN_TIMEOUT, &mut self.stderr_task).await;
        self.stderr_task.abort();

        let stderr = self.log.last_lines();
        self.exited.send_replace(Some(ProcessExit {
            ending: Ending::Crashed { status, stderr },
            was_killed: *self.kill_requested.borrow(),
        }));
        self.inboxes.lock().clear();
    }
}

fn piped_command(launch: &Launch) -> Command {
    let mut command = Command::new(launch.launcher.first().unwrap_or(&launch.command));
    launch.env.apply(command.as_std_mut());
    if let [_, launcher_args @ ..] = launch.launcher.as_slice() {
        command.args(launcher_args).arg(&launch.command);
    }
    command
        .args(&launch.args)
        .current_dir(&launch.dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Write errors are not reported, because the agent's stdout and exit show whether it has gone.
async fn write_lines(mut lines: impl Stream<Item = String> + Unpin, mut stdin: ChildStdin) {
    while let Some(line) = lines.next().await {
        let _ = stdin.write_all((line + "\n").as_bytes()).await;
    }
}

fn is_disconnect(error: &acp::Error) -> bool {
    acp::is_connection_terminated(error) || acp::is_incoming_transport_closed(error)
}

/// Adds the details in an error's `data` to its message.
fn agent_error(error: &acp::Error) -> AgentError {
    let data = error.data.as_ref().unwrap_or(&Value::Null);
    let details = data
        .as_str()
        .or(data["details"].as_str())
        .or(data["message"].as_str());
    let message = match details {
        Some(details) => format!("{}: {details}", error.message),
        None if data.is_null() => error.message.clone(),
        None => format!("{}: {data}", error.message),
    };
    AgentError {
        code: error.code.into(),
        kind: data["errorKind"].as_str().unwrap_or_default().into(),
        message,
        resets_at: dialect::reset_time(data),
    }
}
