//! How far a team's sandbox covers each member, and what that member's program does without there.
//!
//! The sandbox takes in a member's shell commands, its whole program, or nothing. In the first case
//! the program itself runs outside, so it must not load settings from the worktree, which a command
//! could have written. `desk up` lists what each member goes without.

use std::path::PathBuf;

use crate::ops::agent::providers;
use crate::ops::session::guard;
use crate::programs::route::RouteFacts;
use crate::programs::{self, Facts};
use crate::protocol::agent::Policy;
use crate::protocol::team::AgentEntry;
use crate::protocol::team::sandbox::Confinement;
use crate::protocol::{Handle, NamedAgent, Session};
use crate::sandbox::Membership;
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

fn session_of(home: &Home, team: &TeamRecord, handle: &Handle) -> Option<Session> {
    let name = team.sessions.get(handle)?;
    home.session(name).ok()?
}

/// The program that an agent of a team's file runs, if desk knows it.
fn facts_of(home: &Home, entry: &AgentEntry, session: Option<Session>) -> Option<Facts> {
    if entry.command.is_some() {
        return None;
    }
    if let Some(words) = &entry.terminal {
        let program = PathBuf::from(words.first()?.as_str());
        return Some(programs::of_command(program.file_name()?.to_str()?)?.facts());
    }
    let chosen = session
        .and_then(Session::into_agent)
        .map(|named| named.agent.provider);
    let provider = entry
        .provider
        .clone()
        .or(chosen)
        .or_else(|| providers::default(home).ok())?;
    Some(programs::of_provider(provider.as_str())?.facts())
}

/// The facts of a member's program, if only its commands are to enter the sandbox and its worktree
/// is not trusted. Only such a program is started without the worktree's settings.
fn guarded_facts(home: &Home, team: &TeamRecord, handle: &Handle) -> Option<Facts> {
    let entry = team.file.entry_of(handle)?;
    // This assumes a route. The callers then skip a program whose facts have none.
    let has_route = true;
    if entry.trust || team.file.confinement(entry, has_route) != Confinement::Commands {
        return None;
    }
    let session = session_of(home, team, handle);
    facts_of(home, entry, session)
}

fn route_facts(home: &Home, team: &TeamRecord, handle: &Handle) -> Option<RouteFacts> {
    guarded_facts(home, team, handle)?.route
}

/// One line for each member whose program does without something of the user's in the sandbox.
pub(super) fn omissions(home: &Home, team: &TeamRecord) -> Vec<String> {
    let mut lines = Vec::new();
    for handle in team.sessions.keys() {
        let Some(facts) = guarded_facts(home, team, handle) else {
            continue;
        };
        let Some(route) = facts.route else { continue };
        let mut omitted = facts.folder_files.to_vec();
        omitted.retain(|name| team.repository.join(name).exists());
        if !route.starts_servers {
            omitted.push("your local MCP servers");
        }
        if !omitted.is_empty() {
            lines.push(format!(
                "{handle} does not load {}. If it must, add sandbox = false to its table.",
                omitted.join(", or ")
            ));
        }
        let mut notes = route.unread_notes.to_vec();
        notes.retain(|name| team.repository.join(name).exists());
        if !notes.is_empty() {
            let notes = notes.join(" and ");
            lines.push(format!(
                "{handle} does not load {notes} by itself, and is told to read that with each task."
            ));
        }
    }
    lines
}

/// The files of instructions, such as `AGENTS.md`, that are in a member's worktree and that its
/// program does not load in the sandbox. A task's prompt names them instead.
pub(crate) fn unread_notes(home: &Home, team: &TeamRecord, handle: &Handle) -> Vec<&'static str> {
    let Some(route) = route_facts(home, team, handle) else {
        return Vec::new();
    };
    let worktree = team.worktree(handle.as_str());
    route
        .unread_notes
        .iter()
        .copied()
        .filter(|name| worktree.join(name).exists())
        .collect()
}

/// Whether the sandbox leaves a headless agent with none of desk's tools.
pub(crate) fn lacks_tools(home: &Home, agent: &NamedAgent) -> Result<bool> {
    let Some(member) = Membership::of(home, &agent.name, &agent.dir)? else {
        return Ok(false);
    };
    let route = route_facts(home, &member.team, &member.handle);
    Ok(route.is_some_and(|route| !route.starts_servers))
}

/// Why a member is outside the sandbox or must ask before its commands, if it is or must.
fn exception(
    home: &Home,
    team: &TeamRecord,
    handle: &Handle,
    entry: &AgentEntry,
) -> Option<String> {
    let session = session_of(home, team, handle);
    let agent = session
        .clone()
        .and_then(Session::into_agent)
        .map(|named| named.agent);
    let has_route = facts_of(home, entry, session).is_some_and(|facts| facts.route.is_some());
    let is_trusted = entry.trust || agent.is_some_and(|agent| agent.trusted);
    match team.file.confinement(entry, has_route) {
        Confinement::Nothing if entry.sandbox.is_some() => Some("runs outside the sandbox".into()),
        Confinement::Nothing if entry.command.is_some() => {
            Some("is a program of your own, and runs outside the sandbox; sandbox = true in its table puts it inside".into())
        }
        Confinement::Nothing => Some(
            "runs outside the sandbox, so it asks before each command that allow does not name; sandbox = true in its table puts it inside".into(),
        ),
        Confinement::Commands if is_trusted && entry.permissions == Some(Policy::Allow) => Some(
            "can leave the sandbox, since with trust it runs hooks that a command could write".into(),
        ),
        Confinement::Commands if is_trusted => Some(
            "asks before its commands, since with trust it obeys settings that a command could write; without trust it need not ask".into(),
        ),
        Confinement::Commands | Confinement::Process => None,
    }
}

/// One line for each member that the sandbox does not cover in the usual way.
pub(super) fn exceptions(home: &Home, team: &TeamRecord) -> Result<Vec<String>> {
    if !team.file.sandbox {
        return Ok(Vec::new());
    }
    let mut lines = Vec::new();
    for (handle, entry) in team.file.members()? {
        if let Some(why) = exception(home, team, &handle, entry) {
            lines.push(format!("{handle} {why}."));
        }
    }
    Ok(lines)
}

/// Says which terminal runs a version of its program that has yet to show that it uses the sandbox.
pub(super) fn report_unproven(home: &Home, team: &TeamRecord) -> Result<()> {
    for name in team.sessions.values() {
        let Some(session) = home.session(name)? else {
            continue;
        };
        if let Some(route) = guard::route_of(home, &session)?
            && !route.is_proven()
        {
            let problem = format!(
                "{name} has no blanket approval yet, since {} is not known to send its commands into the sandbox",
                route.program
            );
            let remedy =
                "its first command shows that; if it goes on asking after that, run desk up again";
            home.report(&Error::failed(problem).hint(remedy));
        }
    }
    Ok(())
}
