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
        let added = runtime::new()?.block_on(add(cx.home, self))?;
        members::bind_again(cx, &added.0)?;
        // Whatever is queued for it need not wait out a back-off. With no server, nothing waits.
        let _ = cx.server.act(cx, EngineAction::DrainReadyAll);
        Ok(added)
    }
}

async fn add(home: &Home, request: AddSession) -> Result<(Session, Option<String>)> {
    let AddSession {
        name,
        connection,
        dir,
        replace,
    } = request;
    let may_move = replace || dir.is_some();
    let (via, kind, found_dir, hazard) = match connection {
        SessionAddress::Exec { command, timeout } => {
            let program = command.split_whitespace().next();
            let program = program.ok_or_else(|| Error::usage("the command of --exec is empty"))?;
            let kind = program.rsplit('/').next().and_then(MemberType::of_program);
            if timeout.is_some_and(|timeout| timeout.is_zero()) {
                return Err(
                    Error::usage("a timeout of 0 leaves the command no time to run")
                        .hint("give a longer one, such as --timeout 24h"),
                );
            }
            let timeout = timeout.map_or(Via::usual_timeout(), |timeout| timeout.as_secs().max(1));
            (Via::Exec { command, timeout }, kind, PathBuf::new(), None)
        }
        SessionAddress::Codex { thread, profile } => {
            let program = child::find_program("codex".as_ref())?;
            let binding = Binding::Thread(thread.clone());
            let codex = codex::locate(program, &Environment::current(home), profile, binding);
            let hazard = codex::require_open(&codex, &thread)
                .err()
                .map(|why| why.reason().to_owned());
            (
                Via::Codex(codex),
                MemberType::of_program("codex"),
                PathBuf::new(),
                hazard,
            )
        }
        SessionAddress::Tmux {
            target,
            socket,
            hold,
        } => {
            let found = tmux::find(socket.as_deref(), &target, hold).await?;
            (Via::Tmux(found.pane), found.kind, found.dir, found.hazard)
        }
    };
    let dir = find::folder(
        &dir.or(found_dir.is_dir().then_some(found_dir))
            .unwrap_or_else(|| ".".into()),
    )?;
    let _lock = home.lock_sessions()?;
    if let Some(old) = find::predecessor(home, &name)? {
        if !replace && !old.via.has_same_target(&via) {
            return Err(find::taken(&old));
        } else if !may_move && old.dir != dir && via.pane().is_none() {
            return Err(Error::refused(format!(
                "session {name} already exists, in {}",
                old.dir.display()
            ))
            .hint("to move it here, add --dir . or choose another name"));
        }
    }
    let session = Session {
        name,
        kind: kind.unwrap_or_else(MemberType::bash),
        dir,
        via,
    };
    home.save_session(&session)?;
    Ok((session, hazard))
}

pub struct ListSessions;

impl Operation for ListSessions {
    type Reply = Vec<Session>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.sessions()
    }
}

/// Its queue goes, and its members stay with no session. A session that is added again under the name
/// gets them back, and is told of what it has not read.
pub struct RemoveSession(pub SessionName);

impl Operation for RemoveSession {
    type Reply = Session;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        engine::guard_removal(cx.home, &self.0)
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
