//! Connects a program that sends its commands over a WebSocket to a server in the sandbox.
//!
//! The server speaks on its standard streams, one message a line, so it opens no port. The
//! bridge's own port admits only a caller that knows its path, which only the program is told.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as BlockingUnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};

use super::commands::RunRequest;
use super::identity::Sandbox;
use super::role::{BridgedServer, HelperRole};
use crate::environment::Environment;
use crate::fs::ids;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::{descriptors, system};
use crate::store::Home;
use crate::{Error, Result, runtime};

/// Passes the secret path of the WebSocket's address to the bridge.
const PATH_VARIABLE: &str = "DESK_BRIDGE_PATH";

/// How often the bridge checks whether its program has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot start the bridge into the sandbox: {cause}"))
}

/// Starts the bridge as a child, and then replaces this process with the program in `words`.
pub(super) fn launch(
    home: PathBuf,
    sandbox: Sandbox,
    server: BridgedServer,
    words: &[OsString],
) -> Result<i32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let secret_path = format!("/{}", ids::hex(4)?);
    let url = format!(
        "ws://{}{secret_path}",
        listener.local_addr().map_err(failed)?
    );
    let variable = server.variable.clone();
    spawn_bridge(
        &HelperRole::Bridge(home, sandbox, server),
        listener,
        &secret_path,
    )?;

    let Some((program, arguments)) = words.split_first() else {
        return Err(failed(io::ErrorKind::InvalidInput.into()));
    };
    let cause = Command::new(program)
        .args(arguments)
        .env(variable, url)
        .exec();
    Err(Error::failed(format!(
        "cannot run {}: {cause}",
        program.display()
    )))
}

fn spawn_bridge(role: &HelperRole, listener: TcpListener, secret_path: &str) -> Result<()> {
    let mut command = Command::new(system::own_program().map_err(failed)?);
    command
        .args(role.arguments()?)
        .process_group(0)
        .env_clear()
        .env(PATH_VARIABLE, secret_path)
        .current_dir("/")
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if let Some(tag) = std::env::var_os(TAG_VARIABLE) {
        command.env(TAG_VARIABLE, tag);
    }
    command.spawn().map_err(failed)?;
    Ok(())
}

/// Serves the listener on stdin, until this process's parent has ended.
pub(super) fn serve(home: Home, sandbox: Sandbox, server: BridgedServer) -> Result<i32> {
    let parent = parent_id();
    let relay = WebSocketRelay {
        home,
        sandbox,
        server,
        secret_path: std::env::var(PATH_VARIABLE).unwrap_or_default(),
    };
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?);
    listener.set_nonblocking(true).map_err(failed)?;

    runtime::new()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).map_err(failed)?;
        // The parent has become the agent's program. When it ends, this process gets a new parent.
        while parent_id() == parent {
            if let Ok(Ok((client, _))) = timeout(POLL_INTERVAL, listener.accept()).await {
                tokio::spawn(relay.clone().serve(client));
            }
        }
        Ok(0)
    })
}

#[derive(Clone)]
struct WebSocketRelay {
    home: Home,
    sandbox: Sandbox,
    server: BridgedServer,
    secret_path: String,
}

impl WebSocketRelay {
    /// Starts a server for one client, and relays their messages until either side ends.
    async fn serve(self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let admit = |request: &Request, response: Response| {
            if self.knows_secret(request) {
                return Ok(response);
            }
            let mut refusal = ErrorResponse::new(None);
            *refusal.status_mut() = hyper::StatusCode::FORBIDDEN;
            Err(refusal)
        };
        let socket = tokio_tungstenite::accept_hdr_async(client, admit).await;
        let (mut to_program, mut from_program) = socket.map_err(io::Error::other)?.split();

        let (server, _connection_to_init) = self.start_server()?;
        let (from_server, mut to_server) = server.into_split();

        let inwards = async {
            while let Some(Ok(message)) = from_program.next().await {
                if message.is_text() || message.is_binary() {
                    let line = [&message.into_data()[..], b"\n"].concat();
                    to_server.write_all(&line).await?;
                }
            }
            Ok(())
        };
        let outwards = async {
            let mut lines = BufReader::new(from_server).lines();
            while let Some(line) = lines.next_line().await? {
                let message = Message::text(line);
                to_program.send(message).await.map_err(io::Error::other)?;
            }
            Ok(())
        };
        tokio::select! {
            ended = inwards => ended,
            ended = outwards => ended,
        }
    }

    fn knows_secret(&self, request: &Request) -> bool {
        let path = request.uri().path().as_bytes();
        path.ct_eq(self.secret_path.as_bytes()).into()
    }

    /// Starts a server in the sandbox. Returns the socket to its stdin and stdout, and the
    /// connection to init. Closing that connection ends the server.
    fn start_server(&self) -> io::Result<(UnixStream, BlockingUnixStream)> {
        let files = self.sandbox.files(&self.home).map_err(io::Error::other)?;
        let mut log = files.open_log().map_err(io::Error::other)?;
        let init = match self.sandbox.connect(&self.home) {
            Ok(init) => init,
            Err(error) => {
                let _ = log.write_all(format!("{}\n", error.one_line()).as_bytes());
                return Err(io::Error::other(error));
            }
        };

        let request = RunRequest {
            words: self.server.words.iter().map(Into::into).collect(),
            dir: self.server.dir.clone().into(),
            env: Environment::default(),
            shares_terminal: false,
        };
        let (ours, theirs) = BlockingUnixStream::pair()?;
        let null = File::create("/dev/null")?;
        let streams = [theirs.as_fd(), theirs.as_fd(), null.as_fd()];
        descriptors::send(&init, &request, &streams)?;
        // The single commands are inside the server's messages, so the server's start is what shows
        // that the program uses the sandbox.
        files.report_command().map_err(io::Error::other)?;

        ours.set_nonblocking(true)?;
        Ok((UnixStream::from_std(ours)?, init))
    }
}
