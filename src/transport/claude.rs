//! Into Claude Code through a hook, with no keystrokes.
//!
//! Claude runs `desk hook` in the background. It waits on a socket for one prompt, prints that and
//! exits 2, which wakes an idle session or joins the turn under way. Each later event starts another.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::screen::Scene;
use super::{Delivery, Obstacle, paste, tmux};
use crate::process;
use crate::protocol::queue::Outcome;
use crate::protocol::text::{self, shell_word};
use crate::protocol::{Pane, Run, SessionName};
use crate::store::{Home, RunFiles};
use crate::{Error, Result};

/// `Stop` is not fired when the user interrupts a turn; the idle `Notification` is.
const EVENTS: [&str; 6] =
    ["SessionStart", "UserPromptSubmit", "PostToolUse", "Stop", "StopFailure", "Notification"];

/// Claude ends a hook after this long. Three weeks still fit its 32-bit timer.
const HOOK_SECONDS: u32 = 21 * 24 * 3600;

const ALLOWED: [&str; 8] = ["list", "read", "post", "status", "ask", "wait", "search", "react"];

/// How often a hook looks whether a newer one has taken its place.
const RELIEF_CHECK: Duration = Duration::from_millis(500);

fn extend(settings: &mut Value, [section, key]: [&str; 2], item: Value) -> Option<()> {
    let section = settings.as_object_mut()?.entry(section).or_insert(json!({}));
    section.as_object_mut()?.entry(key).or_insert(json!([])).as_array_mut()?.push(item);
    Some(())
}

/// Claude heeds only one `--settings`, so the user's is taken out, to be merged with ours.
fn take_settings(arguments: &mut Vec<OsString>) -> Result<Value> {
    let flag = |word: &OsString| word.to_str()?.strip_prefix("--settings").map(str::to_owned);
    let found = arguments.iter().enumerate().find_map(|(at, word)| Some((at, flag(word)?)));
    let given = match found {
        Some((at, rest)) if rest.starts_with('=') => {
            arguments.drain(at..=at).next().map(|_| rest[1..].into())
        }
        Some((at, rest)) if rest.is_empty() && at + 1 < arguments.len() => {
            arguments.drain(at..=at + 1).next_back()
        }
        _ => None,
    };
    let Some(given) = given else { return Ok(json!({})) };
    let bytes = match given.to_str().filter(|text| text.trim_start().starts_with('{')) {
        Some(inline) => inline.into(),
        None => std::fs::read(&given).map_err(|cause| Error::io("read", given.as_ref(), cause))?,
    };
    serde_json::from_str(&text::decode(&bytes)?)
        .map_err(|cause| Error::refused(format!("--settings is not valid JSON: {cause}")))
}

/// The arguments for one run. `desk` is this program.
pub fn arguments(
    home: &Home,
    session: &SessionName,
    desk: &Path,
    mut given: Vec<OsString>,
) -> Result<Vec<OsString>> {
    let mut settings = take_settings(&mut given)?;
    let [desk, path] = [desk, home.path()].map(|path| shell_word(&path.to_string_lossy()));
    let command = format!("exec {desk} hook --home {path} -- {}", shell_word(session.as_str()));
    let hook = json!({"type": "command", "command": command, "asyncRewake": true, "timeout": HOOK_SECONDS});
    let hooks = EVENTS.map(|event| (["hooks", event], json!({ "hooks": [hook] })));
    let rules = ALLOWED
        .map(|verb| (["permissions", "allow"], json!(format!("Bash(desk channels {verb}:*)"))));
    let mut additions = hooks.into_iter().chain(rules);
    additions.try_for_each(|(place, item)| extend(&mut settings, place, item)).ok_or_else(
        || Error::refused("--settings must be an object whose hooks and permissions hold lists"),
    )?;
    let files = RunFiles::open(home, session)?;
    files.forget_hook()?;
    let file = files.save_settings(&settings)?;
    Ok(["--settings".into(), file.into()].into_iter().chain(given).collect())
}

async fn connect(home: &Home, session: &SessionName, pane: &Pane) -> Result<UnixStream, Obstacle> {
    tmux::require_running(session, pane).await?;
    if tmux::screen(pane).await.is_some_and(|screen| screen.scene() == Scene::Dialog) {
        return Err(Obstacle::Held(paste::DIALOG.into()));
    }
    let files = RunFiles::open(home, session).map_err(|e| Obstacle::Offline(e.one_line()))?;
    UnixStream::connect(files.hook_socket()).await.map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => {
            Obstacle::Booting("Claude Code has not run its hook yet; hooks must be enabled".into())
        }
        _ => Obstacle::Held("Claude Code takes it after its next tool call or turn".into()),
    })
}

pub async fn probe(home: &Home, session: &SessionName, pane: &Pane) -> Result<(), Obstacle> {
    connect(home, session, pane).await.map(drop)
}

pub async fn send(home: &Home, pane: &Pane, delivery: &Delivery) -> Outcome {
    let mut hook = match connect(home, &delivery.session, pane).await {
        Ok(hook) => hook,
        Err(obstacle) => return obstacle.into(),
    };
    // As JSON, so that the hook can tell a whole prompt from one that was cut off.
    let handed = async {
        hook.write_all(json!(delivery.prompt).to_string().as_bytes()).await?;
        hook.shutdown().await?;
        hook.read_u8().await
    };
    match handed.await {
        Ok(_) => Outcome::Delivered,
        // A hook passes nothing on until it has confirmed.
        Err(_) => Outcome::Held("its hook ended before it took the prompt".into()),
    }
}

/// The hook's end of the socket. The newest hook of a session has it.
pub struct Hook {
    files: RunFiles,
    listener: UnixListener,
    socket: u64,
}

impl Hook {
    pub fn listen(home: &Home, session: &SessionName) -> Result<Self> {
        let files = RunFiles::open(home, session)?;
        let (listener, socket) = files.bind_hook(|path| UnixListener::bind(path))?;
        Ok(Self { files, listener, socket })
    }

    /// `None` once a newer hook has taken over, or the program has gone.
    pub async fn prompt(self, run: Run) -> Option<String> {
        while self.files.hook_id() == Some(self.socket) && process::is_alive(run) {
            if let Ok(Ok((server, _))) =
                tokio::time::timeout(RELIEF_CHECK, self.listener.accept()).await
                && let Ok(prompt) = receive(server).await
            {
                return Some(prompt);
            }
        }
        None
    }
}

async fn receive(mut server: UnixStream) -> io::Result<String> {
    let mut bytes = Vec::new();
    server.read_to_end(&mut bytes).await?;
    let prompt = serde_json::from_slice(&bytes)?;
    server.write_u8(1).await?;
    Ok(prompt)
}
