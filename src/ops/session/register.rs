//! Registering the things that can be woken.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::environment::Environment;
use crate::platform::child;
use crate::programs::codex;
use crate::protocol::text::shell_word;
use crate::protocol::{Binding, Codex, MemberType, Session, SessionName, ThreadId, Via};
use crate::store::Home;
use crate::terminal::tmux;
use crate::{Error, Result};

/// The way in, as a user names it.
#[derive(Clone, Debug)]
pub enum Connection {
    Exec { command: String, timeout: Option<Duration> },
    Tmux { target: String, socket: Option<PathBuf>, hold: bool },
    Codex { thread: ThreadId, profile: Option<String> },
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub name: SessionName,
    pub way: Connection,
    /// By default the pane's folder, or the current one.
    pub dir: Option<PathBuf>,
    /// Whether it may take the place of a session that is reached another way.
    pub replace: bool,
}

/// The session, and why a delivery to it would wait right now.
pub async fn add(home: &Home, registration: Registration) -> Result<(Session, Option<String>)> {
    let Registration { name, way, dir, replace } = registration;
    let (via, kind, found_dir, hazard) = match way {
        Connection::Exec { command, timeout } => {
            let program = command.split_whitespace().next();
            let program = program.ok_or_else(|| Error::usage("the command of --exec is empty"))?;
            let kind = program.rsplit('/').next().and_then(MemberType::of_program);
            let timeout = timeout.map_or(Via::usual_timeout(), |timeout| timeout.as_secs().max(1));
            (Via::Exec { command, timeout }, kind, PathBuf::new(), None)
        }
        Connection::Codex { thread, profile } => {
            let program = child::find_program("codex".as_ref())?;
            let binding = Binding::Thread(thread.clone());
            let codex = codex::locate(program, &Environment::current(home), profile, binding);
            let hazard =
                codex::require_open(&codex, &thread).err().map(|why| why.reason().to_owned());
            (Via::Codex(codex), MemberType::of_program("codex"), PathBuf::new(), hazard)
        }
        Connection::Tmux { target, socket, hold } => {
            let found = tmux::find(socket.as_deref(), &target, hold).await?;
            (Via::Tmux(found.pane), found.kind, found.dir, found.hazard)
        }
    };
    let dir =
        folder(&dir.or(found_dir.is_dir().then_some(found_dir)).unwrap_or_else(|| ".".into()))?;
    let _lock = home.lock_sessions()?;
    home.session(&name)?.map_or(Ok(()), refuse_agent)?;
    if let Some(old) = home.session(&name)?.filter(|old| !replace && !old.via.has_same_target(&via))
    {
        return Err(taken(&old));
    }
    let session = Session { name, kind: kind.unwrap_or_else(MemberType::bash), dir, via };
    home.save_session(&session)?;
    Ok((session, hazard))
}

pub(crate) fn taken(Session { name, via, .. }: &Session) -> Error {
    Error::refused(format!("session {name} already exists, by {}: {via}", via.transport()))
        .hint("choose another name, or add --replace")
}

/// The session that is bound to a Codex thread.
pub fn of_thread(home: &Home, thread: &ThreadId) -> Result<Option<SessionName>> {
    let is_bound = |session: &Session| matches!(&session.via, Via::Codex(Codex { binding: Binding::Thread(id), .. }) if id == thread);
    Ok(home.sessions()?.into_iter().find(is_bound).map(|session| session.name))
}

/// The absolute path of a folder that exists.
pub fn folder(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(dir) if dir.is_dir() => Ok(dir),
        Ok(_) => Err(Error::refused(format!("{} is not a folder", path.display()))),
        Err(cause) => Err(Error::io("use the folder", path, cause)),
    }
}

/// By its name, or else by the handle that its name gives, if only one session has that.
pub fn find(home: &Home, name: &SessionName) -> Result<Option<Session>> {
    if let Some(session) = home.session(name)? {
        return Ok(Some(session));
    }
    let mut alike = home.session_names()?;
    alike.retain(|other| name.resembles(other));
    match alike.as_slice() {
        [only] => home.session(only),
        _ => Ok(None),
    }
}

pub fn unknown(name: &SessionName) -> Error {
    Error::not_found(format!("there is no session {}", shell_word(name.as_str())))
        .hint("see desk sessions list")
}

pub fn require(home: &Home, name: &SessionName) -> Result<Session> {
    find(home, name)?.ok_or_else(|| unknown(name))
}

/// Its memberships and queue stay, so a session added again under the name misses nothing.
pub fn remove(home: &Home, name: &SessionName) -> Result<Session> {
    let session = require(home, name)?;
    refuse_agent(session.clone())?;
    home.remove_session(&session.name)?;
    Ok(session)
}

/// An agent has transcripts, and maybe a turn under way, so it goes only by its own command.
pub(crate) fn refuse_agent(session: Session) -> Result<()> {
    let Some(named) = session.into_agent() else { return Ok(()) };
    Err(Error::refused(format!("an agent named {} already exists", named.name))
        .hint(format!("to delete it: ta agent delete {}", shell_word(named.name.as_str()))))
}
