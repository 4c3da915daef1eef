//! Passes a prompt from the server to a hook that waits on a socket.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::Result;
use crate::platform::process;
use crate::protocol::session::queue::{Delivery, Obstacle};
use crate::protocol::{Run, SessionName};
use crate::store::{Home, RunFiles, Socket};

/// How often a waiting hook checks whether a newer one has replaced it.
const REPLACEMENT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The byte with which a hook says that it has the whole prompt. Its value is not checked.
const CONFIRMATION: u8 = 1;

/// What the server gives a hook.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub prompt: String,
    /// The line that the program shows to its user.
    pub headline: String,
}

impl Handover {
    /// The output of a hook after a tool call, which adds the prompt to the turn under way.
    pub fn as_context(&self) -> Value {
        let output = json!({"hookEventName": "PostToolUse", "additionalContext": self.prompt});
        json!({"systemMessage": self.headline, "hookSpecificOutput": output})
    }
}

/// A hook's end of a socket. A newer hook takes the socket over when it binds.
pub struct Listener {
    files: RunFiles,
    socket: Socket,
    listener: UnixListener,
    /// Identifies the socket that this hook bound. Once the path has another, this hook is
    /// replaced.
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
            if let Ok(Ok((server, _))) =
                timeout(REPLACEMENT_CHECK_INTERVAL, self.listener.accept()).await
                && let Ok(handover) = read_and_confirm(server).await
            {
                return Some(handover);
            }
        }
        None
    }
}

async fn read_and_confirm(mut server: UnixStream) -> io::Result<Handover> {
    let mut bytes = Vec::new();
    server.read_to_end(&mut bytes).await?;
    let handover = serde_json::from_slice(&bytes)?;
    server.write_u8(CONFIRMATION).await?;
    Ok(handover)
}

/// Gives a hook the prompt. A hook passes nothing on until it has confirmed.
pub async fn hand_over(hook: UnixStream, delivery: &Delivery) -> Result<(), Obstacle> {
    let handover = Handover {
        prompt: delivery.prompt.clone(),
        headline: delivery.headline.clone(),
    };
    write_and_await_confirmation(hook, &handover)
        .await
        .map_err(|_| Obstacle::Busy("its hook ended before it took the prompt".into()))
}

async fn write_and_await_confirmation(mut hook: UnixStream, handover: &Handover) -> io::Result<()> {
    // The prompt is sent as JSON, so that the hook can tell whether it was cut off.
    hook.write_all(&serde_json::to_vec(handover)?).await?;
    hook.shutdown().await?;
    hook.read_u8().await?;
    Ok(())
}
