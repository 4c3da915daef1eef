//! Registering the things that can be woken.

use std::path::PathBuf;
use std::time::Duration;

use super::find;
use crate::environment::Environment;
use crate::ops::admin::engine;
use crate::ops::channel::members;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::platform::child;
use crate::programs::codex;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::{Binding, MemberType, Session, SessionName, ThreadId, Via};
use crate::store::Home;
use crate::terminal::tmux;
use crate::{Error, Result, runtime};

/// How a session is reached, as a user names it.
#[derive(Clone, Debug)]
pub enum SessionAddress {
    Exec {
        command: String,
        timeout: Option<Duration>,
    },
    Tmux {
        target: String,
        socket: Option<PathBuf>,
        hold: bool,
    },
    Codex {
        thread: ThreadId,
        profile: Option<String>,
    },
}

/// Returns the session, and why a delivery to it would wait right now.
#[derive(Clone, Debug)]
pub struct AddSession {
    pub name: SessionName,
    pub connection: SessionAddress,
    /// The session's folder. By default it is the pane's folder, or the current one.
    pub dir: Option<PathBuf>,
    /// Whether it may take the place of a session that is reached another way, or runs elsewhere.
    pub replace: bool,
}

impl Operation for AddSession {
    type Reply = (Session, Option<String>);

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (session, obstacle) = runtime::new()?.block_on(add(cx.home, self))?;
        members::restore_bindings(cx, &session)?;
        // Whatever is queued for it need not wait out a back-off. With no server, nothing waits.
        let _ = cx.server.act(cx, EngineAction::DrainReadyAll);
        Ok((session, obstacle))
    }
}

/// What has been found at an address.
struct ResolvedAddress {
    via: Via,
    kind: Option<MemberType>,
    /// The folder that a pane is in.
    dir: Option<PathBuf>,
    /// Why a delivery would wait right now.
    obstacle: Option<String>,
}

async fn add(home: &Home, request: AddSession) -> Result<(Session, Option<String>)> {
    let name = request.name;
    let may_move = request.replace || request.dir.is_some();
    let found = resolve(home, request.connection).await?;
    let dir = request.dir.or(found.dir).unwrap_or_else(|| ".".into());
    let dir = find::folder(&dir)?;

    let _lock = home.lock_sessions()?;
    if let Some(old) = find::predecessor(home, &name)? {
        if !request.replace && !old.via.has_same_target(&found.via) {
            return Err(find::taken(&old));
        }
        // The folder defaults to the current one, so adding a session again from elsewhere would
        // move it by accident. A pane's folder is found from the pane.
        if !may_move && old.dir != dir && found.via.pane().is_none() {
            let problem = format!("session {name} already exists, in {}", old.dir.display());
            return Err(
                Error::refused(problem).hint("to move it here, add --dir . or choose another name")
            );
        }
    }
    let session = Session {
        name,
        kind: found.kind.unwrap_or_else(MemberType::bash),
        dir,
        via: found.via,
    };
    home.save_session(&session)?;
    Ok((session, found.obstacle))
}

async fn resolve(home: &Home, address: SessionAddress) -> Result<ResolvedAddress> {
    match address {
        SessionAddress::Exec { command, timeout } => resolve_command(command, timeout),
        SessionAddress::Codex { thread, profile } => {
            let program = child::find_program("codex".as_ref())?;
            let binding = Binding::Thread(thread.clone());
            let codex = codex::locate(program, &Environment::current(home), profile, binding);
            let obstacle = codex::require_open(&codex, &thread).err();
            Ok(ResolvedAddress {
                via: Via::Codex(codex),
                kind: MemberType::of_program("codex"),
                dir: None,
                obstacle: obstacle.map(|obstacle| obstacle.reason().to_owned()),
            })
        }
        SessionAddress::Tmux {
            target,
            socket,
            hold,
        } => {
            let found = tmux::find(socket.as_deref(), &target, hold).await?;
            Ok(ResolvedAddress {
                via: Via::Tmux(found.pane),
                kind: found.kind,
                dir: found.dir.is_dir().then_some(found.dir),
                obstacle: found.hazard,
            })
        }
    }
}

fn resolve_command(command: String, timeout: Option<Duration>) -> Result<ResolvedAddress> {
    let Some(program) = command.split_whitespace().next() else {
        return Err(Error::usage("the command of --exec is empty"));
    };
    let kind = program.rsplit('/').next().and_then(MemberType::of_program);
    let timeout = match timeout {
        Some(Duration::ZERO) => {
            return Err(
                Error::usage("a timeout of 0 leaves the command no time to run")
                    .hint("give a longer one, such as --timeout 24h"),
            );
        }
        Some(timeout) => timeout.as_secs().max(1),
        None => Via::default_timeout_seconds(),
    };
    Ok(ResolvedAddress {
        via: Via::Exec { command, timeout },
        kind,
        dir: None,
        obstacle: None,
    })
}

pub struct ListSessions;

impl Operation for ListSessions {
    type Reply = Vec<Session>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.sessions()
    }
}

/// Removes a session and its queue. Its members stay, with no session. A session that is added
/// again under the name gets them back, and is told of what it has not read.
pub struct RemoveSession(pub SessionName);

impl Operation for RemoveSession {
    type Reply = Session;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        engine::removal_needs_operator(cx.home, &self.0)
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // A mistyped name must not leave a lock file behind.
        find::require(cx.home, &self.0)?;
        let _lock = cx.home.lock_sessions()?;
        let session = find::require(cx.home, &self.0)?;
        find::refuse_agent(session.clone())?;
        members::unbind(cx, &session.name)?;
        engine::forget_session(cx, &session.name)?;
        cx.home.remove_session(&session.name)?;
        Ok(session)
    }
}
