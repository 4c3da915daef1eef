//! Finding a session by name, and the one rule for new names.

use std::path::{Path, PathBuf};

use crate::fs::home::Home;
use crate::protocol::text::shell_word;
use crate::protocol::{Session, SessionName, nearest};
use crate::{Error, Result};

/// Finds a session by its name. Failing that, finds the only session whose name gives the same
/// handle.
pub fn session(home: &Home, name: &SessionName) -> Result<Option<Session>> {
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

/// The session that an unknown name seems to be a typo of.
pub fn nearest_session(home: &Home, unknown: &SessionName) -> Option<SessionName> {
    nearest(unknown.as_str(), home.session_names().ok()?)
}

pub fn require(home: &Home, name: &SessionName) -> Result<Session> {
    if let Some(session) = session(home, name)? {
        return Ok(session);
    }
    Err(unknown(name).or_meant(nearest_session(home, name)))
}

pub fn unknown(name: &SessionName) -> Error {
    Error::not_found(format!("there is no session {}", shell_word(name.as_str())))
        .hint("see desk sessions list")
}

/// Refuses to replace or remove a headless agent. It has transcripts and maybe a turn under way, so
/// only `ta agent remove` removes it.
pub(crate) fn refuse_agent(session: Session) -> Result<()> {
    let Some(named) = session.into_agent() else {
        return Ok(());
    };
    Err(
        Error::refused(format!("an agent named {} already exists", named.name)).hint(format!(
            "to delete it: ta agent remove {}",
            shell_word(named.name.as_str())
        )),
    )
}

/// The refusal for a name that this session has already.
pub(crate) fn taken(Session { name, via, .. }: &Session) -> Error {
    Error::refused(format!(
        "session {name} already exists, by {}: {via}",
        via.transport()
    ))
    .hint("choose another name, or add --replace")
}

/// The absolute path of a folder that exists.
pub fn folder(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(dir) if dir.is_dir() => Ok(dir),
        Ok(_) => Err(Error::refused(format!(
            "{} is not a folder",
            path.display()
        ))),
        Err(cause) => Err(Error::io("use the folder", path, cause)),
    }
}

/// What a new name is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameFor {
    Agent,
    OtherSession,
}

/// Fails if `name` is too much like one that is taken. `own` is the present name of an agent that
/// is being renamed, and does not count as taken.
///
/// Sessions and agents share one set of names, in which case does not count. Users also call an
/// agent by its handle, so no other name may give the same handle as an agent's.
pub(crate) fn refuse_lookalike(
    home: &Home,
    name: &SessionName,
    wanted_for: NameFor,
    own: Option<&SessionName>,
) -> Result<()> {
    let is_agent = wanted_for == NameFor::Agent;
    for taken in home.session_names()? {
        if Some(&taken) == own {
            continue;
        }
        let shares_agents_handle = taken.resembles(name) && (is_agent || home.is_agent(&taken));
        if taken.eq_ignoring_case(name) || shares_agents_handle {
            let problem = format!("an agent or session named {taken} already exists");
            return Err(Error::refused(problem).hint("choose another name"));
        }
    }
    Ok(())
}

/// Returns the session that registering `name` would replace, if any. Fails if that is a headless
/// agent, or if a new name is too much like another.
pub(crate) fn predecessor(home: &Home, name: &SessionName) -> Result<Option<Session>> {
    let old = home.session(name)?;
    match &old {
        Some(old) => refuse_agent(old.clone())?,
        None => refuse_lookalike(home, name, NameFor::OtherSession, None)?,
    }
    Ok(old)
}
