//! Joins a program that sends its commands to a WebSocket with a server for them in the sandbox.
//!
//! The server speaks on its standard streams, one message a line, so it opens no port. The
//! bridge's own port admits only a caller that knows its path, which only the program is told.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};

use super::helper::HelperRole;
use super::init;
use super::lifecycle::Sandbox;
use crate::environment::Environment;
use crate::fs::ids;
use crate::platform::child::TAG_VARIABLE;
use crate::platform::{descriptors, system};
use crate::store::Home;
use crate::{Error, Result, runtime};

const PATH_VARIABLE: &str = "DESK_BRIDGE_PATH";

/// How often the bridge looks whether its program has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Service {
    /// The variable in which the program expects the address.
    pub variable: String,
    /// The command of the server, and its folder.
    pub words: Vec<String>,
    pub dir: PathBuf,
}

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot start the bridge into the sandbox: {cause}"))
}

/// Starts the bridge as a child, and becomes the program.
pub(super) fn launch(
    home: PathBuf,
    sandbox: Sandbox,
    service: Service,
    words: &[OsString],
) -> Result<i32> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let path = format!("/{}", ids::hex(4)?);
    let url = format!("ws://{}{path}", listener.local_addr().map_err(failed)?);
    let variable = service.variable.clone();

    let mut bridge = Command::new(system::own_program().map_err(failed)?);
    bridge
        .args(HelperRole::Bridge(home, sandbox, service).arguments()?)
        .process_group(0);
    bridge.env_clear().env(PATH_VARIABLE, path).current_dir("/");
    bridge.envs(std::env::var_os(TAG_VARIABLE).map(|tag| (TAG_VARIABLE, tag)));
    bridge
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    bridge.spawn().map_err(failed)?;

    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| failed(io::ErrorKind::InvalidInput.into()))?;
    let cause = Command::new(program)
        .args(arguments)
        .env(variable, url)
        .exec();
    Err(Error::failed(format!(
        "cannot run {}: {cause}",
        program.display()
    )))
}

/// Serves the socket on stdin, until this process's parent has ended.
pub(super) fn serve(home: Home, sandbox: Sandbox, service: Service) -> Result<i32> {
    let parent = std::os::unix::process::parent_id();
    let path = std::env::var(PATH_VARIABLE).unwrap_or_default();
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned().map_err(failed)?);
    listener.set_nonblocking(true).map_err(failed)?;
    let bridge = PortForward {
        home,
        sandbox,
        service,
        path,
    };
    runtime::new()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).map_err(failed)?;
        while std::os::unix::process::parent_id() == parent {
            if let Ok(Ok((client, _))) =
                tokio::time::timeout(POLL_INTERVAL, listener.accept()).await
            {
                tokio::spawn(bridge.clone().join(client));
            }
        }
        Ok(0)
    })
}

#[derive(Clone)]
struct PortForward {
    home: Home,
    sandbox: Sandbox,
    service: Service,
    path: String,
}

impl PortForward {
    /// Starts a server. It is ended when the second socket is closed.
    fn start_server(&self) -> io::Result<(UnixStream, std::os::unix::net::UnixStream)> {
        let files = self.sandbox.files(&self.home).map_err(io::Error::other)?;
        let log = files.open_log().map_err(io::Error::other)?;
        let sandbox = self.sandbox.connect(&self.home).map_err(|error| {
            let _ = io::Write::write_all(&mut &log, format!("{}\n", error.one_line()).as_bytes());
            io::Error::other(error)
        })?;
        let request = init::RunRequest {
            words: self.service.words.iter().map(Into::into).collect(),
            dir: self.service.dir.clone().into(),
            env: Environment::default(),
            shares_terminal: false,
        };
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let discarded = std::fs::File::create("/dev/null")?;
        descriptors::send(
            &sandbox,
            &request,
            &[theirs.as_fd(), theirs.as_fd(), discarded.as_fd()],
        )?;
        files.report_command().map_err(io::Error::other)?;
        ours.set_nonblocking(true)?;
        Ok((UnixStream::from_std(ours)?, sandbox))
    }

    async fn join(self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let admit = |request: &Request, response: Response| {
            if request
                .uri()
                .path()
                .as_bytes()
                .ct_eq(self.path.as_bytes())
                .into()
            {
                return Ok(response);
            }
            let mut refusal = ErrorResponse::new(None);
            *refusal.status_mut() = hyper::StatusCode::FORBIDDEN;
            Err(refusal)
        };
        let socket = tokio_tungstenite::accept_hdr_async(client, admit).await;
        let (mut to_program, mut from_program) = socket.map_err(io::Error::other)?.split();
        let (server, _sandbox) = self.start_server()?;
        let (from_server, mut to_server) = server.into_split();

        let inwards = async {
            while let Some(Ok(message)) = from_program.next().await {
                if message.is_text() || message.is_binary() {
                    to_server
                        .write_all(&[&message.into_data()[..], b"\n"].concat())
                        .await?;
                }
            }
            Ok(())
        };
        let outwards = async {
            let mut lines = BufReader::new(from_server).lines();
            while let Some(line) = lines.next_line().await? {
                to_program
                    .send(Message::text(line))
                    .await
                    .map_err(io::Error::other)?;
            }
            Ok(())
        };
        tokio::select! {
            ended = inwards => ended,
            ended = outwards => ended,
        }
    }
}
