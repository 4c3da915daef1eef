//! Who is speaking.
//!
//! This guards against accidents. It is no boundary between programs of one user; a team's sandbox
//! is.

use std::path::Path;

use crate::error::Kind;
use crate::fs::home::Home;
use crate::platform::process;
use crate::protocol::api::wire::Identity;
use crate::protocol::text::shell_word;
use crate::protocol::{Binding, Channel, Handle, Member, SessionName, ThreadId, Via};
use crate::{Error, Result, programs};

/// The member that `--as` names, or else the session's member, or else the operator.
pub fn resolve<'a>(channel: &'a Channel, identity: &Identity) -> Result<&'a Member> {
    let member = match (&identity.handle, &identity.session_id) {
        (Some(handle), _) => named_member(channel, handle)?,
        (None, Some(session)) => member_of_session(channel, session)?,
        (None, None) => channel.require_member(&Handle::human())?,
    };
    if let Some(session) = &identity.session_id
        && member.handle.is_human()
    {
        return Err(impersonation(format!(
            "session {session} cannot speak as @human"
        )));
    }
    Ok(member)
}

fn named_member<'a>(channel: &'a Channel, handle: &Handle) -> Result<&'a Member> {
    if handle.is_reserved() && !handle.is_human() {
        let message = format!("@{handle} is reserved: nobody speaks as it");
        let hint = format!("choose a member: desk members list {}", channel.name);
        return Err(Error::new(Kind::Forbidden, message).hint(hint));
    }
    channel.require_member(handle)
}

fn member_of_session<'a>(channel: &'a Channel, session: &SessionName) -> Result<&'a Member> {
    if *session == SessionName::any_agent() {
        return Err(Error::refused("an agent must say who it is").hint("add --as YOUR-HANDLE"));
    }
    channel.member_of_session(session).ok_or_else(|| {
        let name = &channel.name;
        Error::refused(format!("session {session} is not a member of #{name}")).hint(format!(
            "name yourself with --as, or add it: desk members add {name} --session {}",
            shell_word(session.as_str())
        ))
    })
}

fn impersonation(message: String) -> Error {
    Error::new(Kind::Forbidden, message).hint("use your own handle with --as")
}

/// Like [`resolve`], for writing. A post by a member with no session counts as one from outside,
/// which no relay or loop limit stops, so no session may make one.
pub fn resolve_author<'a>(channel: &'a Channel, identity: &Identity) -> Result<&'a Member> {
    let member = resolve(channel, identity)?;
    if identity.session_id.is_some() && !member.has_session() {
        let message = format!(
            "a session cannot speak as @{}, which has no session",
            member.handle
        );
        return Err(impersonation(message));
    }
    Ok(member)
}

/// In a team, a session writes only as its own member, so that none gives its own review.
pub fn require_own_name_in_team(
    home: &Home,
    channel: &Channel,
    identity: &Identity,
    member: &Member,
) -> Result<()> {
    let Some(session) = &identity.session_id else {
        return Ok(());
    };
    if member.session.as_ref() == Some(session) {
        return Ok(());
    }
    let Some(team) = home.team(&channel.name)? else {
        return Ok(());
    };
    let is_of_team = |name: &SessionName| team.sessions.values().any(|session| session == name);
    if is_of_team(session) || member.session.as_ref().is_some_and(is_of_team) {
        let message = format!("session {session} cannot speak as @{}", member.handle);
        return Err(impersonation(message));
    }
    Ok(())
}

/// The session that this process runs in, if any.
pub fn current_session(home: &Home) -> Result<Option<SessionName>> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    // Codex terminals that share a daemon share every variable but this one.
    if let Some(thread) = variable("CODEX_THREAD_ID").and_then(|id| id.parse().ok())
        && let Ok(Some(session)) = session_of_codex_thread(home, &thread)
    {
        return Ok(Some(session));
    }
    match variable("DESK_SESSION_ID") {
        Some(name) => name
            .parse()
            .map(Some)
            .map_err(|error| Error::usage(format!("DESK_SESSION_ID: {error}"))),
        // An agent's settings may keep our variables from the commands that its model runs.
        None if programs::is_in_shell_tool() => Ok(enclosing_session(home)),
        None => Ok(None),
    }
}

/// The session of this home that started this process, however indirectly.
pub fn enclosing_session(home: &Home) -> Option<SessionName> {
    let [session, its_home] = process::inherited(["DESK_SESSION_ID", "DESK_HOME"])?;
    if home.path() != Path::new(&its_home) {
        return None;
    }
    session.parse().ok()
}

fn session_of_codex_thread(home: &Home, thread: &ThreadId) -> Result<Option<SessionName>> {
    for session in home.sessions()? {
        if let Via::Codex(codex) = &session.via
            && let Binding::Thread(bound) = &codex.binding
            && bound == thread
        {
            return Ok(Some(session.name));
        }
    }
    Ok(None)
}
