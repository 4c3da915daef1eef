//! `sessions/<name>.json`: how each session is reached. Outside `channels/`, where sandboxed
//! agents cannot write.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::text::{inert_line, whole_words};
use crate::protocol::{
    Channel, ChannelName, Handle, Line, Member, NamedAgent, Session, SessionName,
};
use crate::store::Home;

const DIR: &str = "sessions";
const RETIRED: &str = "deleted.json";
const ROSTER_ROLE_CHARS: usize = 200;

/// Version 2 adds fields whose defaults describe a session of version 1.
impl Versioned for Session {
    const VERSION: u32 = 2;
}

#[derive(Serialize, Deserialize)]
struct Memberships {
    members: Vec<(ChannelName, Handle)>,
}

impl Versioned for Memberships {}

fn file_name(name: &SessionName) -> String {
    format!("{name}.json")
}

impl Home {
    pub fn session(&self, name: &SessionName) -> Result<Option<Session>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(None);
        };
        let Some(mut session) = json::read::<Session>(self, &dir, &file_name(name))? else {
            return Ok(None);
        };
        // The file's name decides. A copied file may hold another name, and a disk that ignores case
        // opens any spelling.
        if session.name != *name && !self.session_names()?.contains(name) {
            return Ok(None);
        }
        session.name = name.clone();
        Ok(Some(session))
    }

    pub fn session_names(&self) -> Result<Vec<SessionName>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(Vec::new());
        };
        Ok(dir
            .names()?
            .iter()
            .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
            .collect())
    }

    pub fn sessions(&self) -> Result<Vec<Session>> {
        let names = self.session_names()?;
        Ok(names
            .iter()
            .filter_map(|name| self.or_report(self.session(name))?)
            .collect())
    }

    /// Whether the session is a headless agent of this host.
    pub fn is_agent(&self, name: &SessionName) -> bool {
        self.session(name)
            .is_ok_and(|session| session.and_then(Session::into_agent).is_some())
    }

    /// Whether the member is a headless agent, on this host or on another.
    pub fn is_headless(&self, member: &Member) -> bool {
        member
            .session
            .as_ref()
            .is_some_and(|name| self.is_agent(name))
            || member.away.as_ref().is_some_and(|away| away.headless)
    }

    /// Fills in the missing roles of headless members. Each gets the first words of the role that
    /// the agent itself was made with.
    pub fn with_agents_roles(&self, mut channel: Channel) -> Channel {
        for member in &mut channel.members {
            if member.role.is_none() {
                member.role = self.own_role(member);
            }
        }
        channel
    }

    /// Like [`Self::with_agents_roles`], for a prompt to `reader`. A headless agent is given its own
    /// role once for each session, so the prompt leaves out a role that only repeats that.
    pub fn as_told_to(&self, channel: Channel, reader: &NamedAgent) -> Channel {
        let mut channel = self.with_agents_roles(channel);
        let own = inert_line(reader.agent.role.as_str());
        for member in &mut channel.members {
            if member.session.as_ref() == Some(&reader.name) {
                member
                    .role
                    .take_if(|role| own.starts_with(role.as_str().trim_end_matches('…')));
            }
        }
        channel
    }

    fn own_role(&self, member: &Member) -> Option<Line> {
        let session = self.session(member.session.as_ref()?).ok()??;
        let role = session.into_agent()?.agent.role;
        let line = Line::lossy(&whole_words(role.as_str(), ROSTER_ROLE_CHARS));
        (!line.is_empty()).then_some(line)
    }

    pub fn agents(&self) -> Result<Vec<NamedAgent>> {
        Ok(self
            .sessions()?
            .into_iter()
            .filter_map(Session::into_agent)
            .collect())
    }

    /// Hold this from reading a session until its change is saved.
    pub fn lock_sessions(&self) -> Result<impl Sized + use<>> {
        Lock::take(&self.ensure_dir(DIR)?, ".flock")
    }

    /// Takes an agent out of the sessions, and leaves its description with its transcripts.
    pub fn retire(&self, named: &NamedAgent) -> Result<()> {
        let folder = self.ensure_dir(&format!("agents/{}", named.agent.id))?;
        json::write(&folder, RETIRED, &Session::from(named.clone()))?;
        self.save_variables(&named.agent.id, BTreeMap::new())?;
        self.remove_session(&named.name)
    }

    /// Removes the transcripts of an agent that has been retired.
    pub fn erase_retired(&self, named: &NamedAgent) -> Result<()> {
        self.ensure_dir("agents")?
            .remove(&named.agent.id.to_string())
    }

    /// The agent of this name that was deleted last.
    pub fn retired(&self, name: &SessionName) -> Result<Option<NamedAgent>> {
        let Some(agents) = self.dir("agents")? else {
            return Ok(None);
        };
        let mut found = Vec::new();
        for id in agents.names()? {
            let Ok(Some(folder)) = agents.dir(&id) else {
                continue;
            };
            if let Some(session) = json::read::<Session>(self, &folder, RETIRED)?
                && session.name == *name
                && let Some(named) = session.into_agent()
            {
                let metadata = folder.path_of(RETIRED).metadata();
                let deleted_at = metadata.and_then(|metadata| metadata.modified()).ok();
                found.push((deleted_at, named));
            }
        }
        Ok(found
            .into_iter()
            .max_by_key(|(deleted_at, _)| *deleted_at)
            .map(|(_, named)| named))
    }

    /// Renames a session in one atomic step, so that no crash leaves two sessions or none.
    pub fn rename_session(&self, from: &SessionName, to: &SessionName) -> Result<()> {
        let dir = self.ensure_dir(DIR)?;
        dir.rename(&file_name(from), &file_name(to))?;
        dir.sync()
    }

    pub fn save_session(&self, session: &Session) -> Result<()> {
        let bytes = json::encode(session)?;
        self.ensure_dir(DIR)?
            .write(&file_name(&session.name), &bytes)
    }

    /// Notes the members that a removed session had, for a later session of that name.
    pub fn keep_memberships(
        &self,
        name: &SessionName,
        members: Vec<(ChannelName, Handle)>,
    ) -> Result<()> {
        json::write(
            &self.ensure_dir(DIR)?,
            &format!("{name}.removed"),
            &Memberships { members },
        )
    }

    /// Hands `restore` what [`Self::keep_memberships`] has noted, and then forgets it.
    pub fn restore_memberships(
        &self,
        name: &SessionName,
        mut restore: impl FnMut(&ChannelName, &Handle),
    ) -> Result<()> {
        let dir = self.ensure_dir(DIR)?;
        let file = format!("{name}.removed");
        let Some(Memberships { members }) = json::read(self, &dir, &file)? else {
            return Ok(());
        };
        for (channel, handle) in &members {
            restore(channel, handle);
        }
        dir.remove(&file)
    }

    /// Changes when a session is added, changed or removed.
    pub fn sessions_changed_at(&self) -> Option<SystemTime> {
        self.path().join(DIR).metadata().ok()?.modified().ok()
    }

    pub fn remove_session(&self, name: &SessionName) -> Result<()> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(());
        };
        dir.remove(&super::terminals::file_name(name))?;
        dir.remove(&file_name(name))?;
        dir.sync()
    }
}
