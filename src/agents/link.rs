//! One agent process, and the ACP connection to it. Its sessions share it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    CancelNotification, ClientCapabilities, Implementation, InitializeRequest,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{self as acp, Lines, UntypedMessage};
use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, StreamExt};
use serde::Serialize;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::{OnceCell, mpsc, oneshot, watch};
use tokio::time::timeout;

use super::failures::AgentError;
use super::frames;
use super::log::Log;
use super::plan::Launch;
use crate::error::Result;
use crate::platform::child::{Group, OwnTmux};
use crate::protocol::agent::turn::Ending;
use crate::runtime::locked;

/// How long an agent has to save its session once its stdin closes. Codex takes two seconds.
const CLOSE_GRACE: Duration = Duration::from_millis(2500);

/// How long to wait for an exited process's last output, since a child may hold its pipe open.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// With more updates than this waiting for their turns, the agent's output is read slowly.
const MAX_BACKLOG: usize = 256;

/// What an agent sends to one of its sessions.
pub enum Incoming {
    /// The second field is counted while the update waits.
    Update(
        Value,
        #[expect(dead_code, reason = "it counts by being there")] Arc<()>,
    ),
    Permission(Value, Box<Responder>),
}

#[derive(Clone, Debug)]
pub struct Exit {
    pub ending: Ending,
    /// Whether we killed the process.
    pub killed: bool,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// The agent answered with an error.
    Refused(AgentError),
    Exited(Exit),
}

pub type RpcReply = BoxFuture<'static, Result<Value, Fault>>;

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub load: bool,
    pub resume: bool,
    pub close: bool,
    pub system_prompt: bool,
    pub steering: bool,
    pub images: bool,
}

#[derive(Clone, Default)]
struct Routes(Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Incoming>>>>);

impl Routes {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, mpsc::UnboundedSender<Incoming>>> {
        locked(&self.0)
    }

    fn of(&self, params: &Value) -> Option<mpsc::UnboundedSender<Incoming>> {
        self.lock()
            .get(params["sessionId"].as_str()?)
            .filter(|route| !route.is_closed())
            .cloned()
    }
}

/// A connection to an agent process. Dropping the last reference closes the agent's stdin, and soon
/// after kills what is left of the process.
pub struct Link {
    connection: ConnectionTo<acp::Agent>,
    routes: Routes,
    client_meta: Option<serde_json::Map<String, Value>>,
    capabilities: OnceCell<Capabilities>,
    /// The version that the agent has named in the handshake.
    pub version: OnceLock<String>,
    kill: watch::Sender<bool>,
    exit: watch::Receiver<Option<Exit>>,
}

impl Link {
    pub async fn start(launch: &Launch, log: File) -> io::Result<Self> {
        let mut words = launch
            .launcher
            .iter()
            .chain([&launch.command])
            .chain(&launch.args);
        let mut command = Command::new(words.next().unwrap_or(&launch.command));
        launch
            .env
            .apply(command.as_std_mut())
            .args(words)
            .current_dir(&launch.dir);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let own_tmux = OwnTmux::unless_running(&mut command)?;
        let mut group = Group::spawn(&mut command)?;
        let child = &mut group.child;
        let pipes = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let log = Log::new(log);
        let mut logging = tokio::spawn(log.clone().follow(stderr));

        let (outgoing, mut lines) = futures::channel::mpsc::unbounded::<String>();
        let writer = tokio::spawn(async move {
            // Write errors are not reported: the agent's stdout and exit show whether it has gone.
            while let Some(line) = lines.next().await {
                let _ = stdin.write_all((line + "\n").as_bytes()).await;
            }
        });
        let backlog = Arc::new(());
        let waiting = Arc::downgrade(&backlog);
        let frames = frames::read(stdout, log.clone(), move || {
            waiting.strong_count() > MAX_BACKLOG
        });
        let transport = Lines::new(outgoing.sink_map_err(io::Error::other), frames);
        let (routes, (connected, connection)) = (Routes::default(), oneshot::channel());
        let mut talk = tokio::spawn(converse(transport, routes.clone(), backlog, connected));
        let ((kill, mut told), (exited, exit)) = (watch::channel(false), watch::channel(None));
        let all_routes = routes.clone();
        tokio::spawn(async move {
            let grace = tokio::select! {
                _ = group.child.wait() => Duration::ZERO,
                _ = &mut talk => LAST_WORDS,
                killed = told.wait_for(|kill| *kill) => if killed.is_ok() { Duration::ZERO } else { CLOSE_GRACE },
            };
            writer.abort();
            let status = timeout(grace, group.child.wait())
                .await
                .ok()
                .and_then(Result::ok);
            drop((group, own_tmux));
            if !talk.is_finished() {
                let _ = timeout(LAST_WORDS, &mut talk).await;
            }
            talk.abort();
            let _ = timeout(LAST_WORDS, &mut logging).await;
            logging.abort();
            let status = status.map_or("it closed its output".into(), |status| status.to_string());
            let ending = Ending::Crashed {
                status,
                stderr: log.last_lines(),
            };
            exited.send_replace(Some(Exit {
                ending,
                killed: *told.borrow(),
            }));
            all_routes.lock().clear();
        });
        let connection = connection.await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        let client_meta = launch.client_meta.clone();
        Ok(Self {
            connection,
            routes,
            client_meta,
            capabilities: OnceCell::new(),
            version: OnceLock::new(),
            kill,
            exit,
        })
    }

    /// Returns the agent's capabilities, performing the handshake on first use.
    pub async fn capabilities(&self) -> Result<Capabilities, Fault> {
        let initialise = async || {
            let request = InitializeRequest::new(ProtocolVersion::V1)
                .client_capabilities(ClientCapabilities::new().meta(self.client_meta.clone()))
                .client_info(Implementation::new("ta", env!("CARGO_PKG_VERSION")));
            let mut request = serde_json::json!(request);
            // Without this, an adapter's warnings arrive as part of the answer.
            request["clientCapabilities"]["session"]["notices"] = serde_json::json!({});
            let reply = self.request("initialize", request).await?;
            self.version
                .get_or_init(|| reply["agentInfo"]["version"].as_str().unwrap_or("?").into());
            let agent = &reply["agentCapabilities"];
            let sessions = &reply["agentCapabilities"]["sessionCapabilities"];
            let has = |value: &Value| value.is_object() || *value == true;
            Ok(Capabilities {
                load: has(&agent["loadSession"]),
                resume: has(&sessions["resume"]),
                close: has(&sessions["close"]),
                system_prompt: has(&sessions["systemPrompt"]),
                steering: has(&reply["_meta"]["steering"]["supported"]),
                images: has(&agent["promptCapabilities"]["image"]),
            })
        };
        self.capabilities.get_or_try_init(initialise).await.copied()
    }

    /// Sends a request at once. The reply is untyped, because the SDK's types refuse a stop reason
    /// that they do not know, and lack fields that agents send.
    pub fn request(&self, method: &str, params: impl Serialize) -> RpcReply {
        let sent = UntypedMessage::new(method, params)
            .map(|request| self.connection.send_request(request));
        let exited = self.exited();
        async move {
            let mut exited = std::pin::pin!(exited);
            let reply = tokio::select! {
                biased;
                reply = async { sent?.block_task().await } => reply,
                exit = &mut exited => return Err(Fault::Exited(exit)),
            };
            match reply {
                Ok(reply) => Ok(reply),
                Err(error)
                    if acp::is_connection_terminated(&error)
                        || acp::is_incoming_transport_closed(&error) =>
                {
                    Err(Fault::Exited(exited.await))
                }
                Err(error) => Err(refusal(&error)),
            }
        }
        .boxed()
    }

    pub fn cancel(&self, session: &str) {
        let _ = self
            .connection
            .send_notification(CancelNotification::new(session.to_owned()));
    }

    /// Returns a channel of one session's messages, which closes when the process ends.
    pub fn subscribe(&self, session: &str) -> mpsc::UnboundedReceiver<Incoming> {
        let (route, inbox) = mpsc::unbounded_channel();
        let mut routes = self.routes.lock();
        routes.retain(|_, route| !route.is_closed());
        if self.exit.borrow().is_none() {
            routes.insert(session.to_owned(), route);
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
    pub fn exited(&self) -> impl Future<Output = Exit> + use<> {
        let mut exit = self.exit.clone();
        async move {
            let known = exit
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|exit| exit.clone());
            known.unwrap_or(Exit {
                ending: Ending::Cancelled,
                killed: false,
            })
        }
    }
}

async fn converse(
    transport: impl acp::ConnectTo<acp::Client> + 'static,
    routes: Routes,
    backlog: Arc<()>,
    connected: oneshot::Sender<ConnectionTo<acp::Agent>>,
) {
    let for_requests = routes.clone();
    let on_notification = async move |mut message: UntypedMessage, _: ConnectionTo<acp::Agent>| {
        if let Some(route) = routes
            .of(&message.params)
            .filter(|_| message.method == "session/update")
        {
            let _ = route.send(Incoming::Update(
                message.params["update"].take(),
                backlog.clone(),
            ));
        }
        Ok(())
    };
    let on_request =
        async move |request: UntypedMessage, responder: Responder, _: ConnectionTo<acp::Agent>| {
            match (request.method.as_str(), for_requests.of(&request.params)) {
                ("session/request_permission", Some(route)) => {
                    let _ = route.send(Incoming::Permission(request.params, responder.into()));
                    Ok(())
                }
                ("session/request_permission", None) => {
                    responder.respond(super::permissions::cancelled())
                }
                _ => responder.respond_with_error(acp::Error::method_not_found()),
            }
        };
    // The connection's result is ignored, because the exit of the process tells more.
    let _ = acp::Client
        .v1()
        .on_receive_notification(on_notification, acp::on_receive_notification!())
        .on_receive_request(on_request, acp::on_receive_request!())
        .connect_with(transport, async |connection: ConnectionTo<acp::Agent>| {
            let _ = connected.send(connection.clone());
            connection.incoming_closed().await;
            Ok(())
        })
        .await;
}

fn refusal(error: &acp::Error) -> Fault {
    let data = error.data.as_ref().filter(|data| !data.is_null());
    let detail = data.map(|data| {
        let text = [data, &data["details"], &data["message"]]
            .into_iter()
            .find_map(Value::as_str);
        format!(": {}", text.map_or_else(|| data.to_string(), str::to_owned))
    });
    Fault::Refused(AgentError {
        code: error.code.into(),
        kind: data
            .and_then(|data| data["errorKind"].as_str())
            .unwrap_or_default()
            .into(),
        message: format!("{}{}", error.message, detail.unwrap_or_default()),
    })
}
