//! A session's membership of a team, which decides its worktree and its sandbox.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::identity::Sandbox;
use super::policy::private_folder;
use super::role::HelperRole;
use crate::Result;
use crate::environment::Environment;
use crate::protocol::team::sandbox::{Confinement, Network};
use crate::protocol::team::{AgentEntry, variable};
use crate::protocol::text::digest;
use crate::protocol::{Handle, SessionName};
use crate::store::Home;
use crate::store::teams::TeamRecord;

#[derive(Clone, Debug)]
pub struct Membership {
    pub team: TeamRecord,
    pub handle: Handle,
    pub entry: AgentEntry,
}

impl Membership {
    /// Returns `None` unless the session is an agent in a team's file, and `dir` is its own
    /// worktree.
    pub fn of(home: &Home, session: &SessionName, dir: &Path) -> Result<Option<Self>> {
        for team in home.teams_for_worktree(dir)? {
            for (handle, name) in &team.sessions {
                if name == session && team.worktree(handle.as_str()) == dir {
                    return Ok(Self::in_team(&team, handle));
                }
            }
        }
        Ok(None)
    }

    pub fn in_team(team: &TeamRecord, handle: &Handle) -> Option<Self> {
        let entry = team.file.entry_of(handle)?.clone();
        Some(Self {
            team: team.clone(),
            handle: handle.clone(),
            entry,
        })
    }

    pub fn dir(&self) -> PathBuf {
        self.team.worktree(self.handle.as_str())
    }

    pub fn sandbox(&self) -> Sandbox {
        Sandbox {
            channel: self.team.channel.clone(),
            worktree: self.handle.to_string(),
        }
    }

    /// `has_route` says that desk knows how to send the commands of its program into the sandbox.
    pub fn confinement(&self, has_route: bool) -> Confinement {
        self.team.file.confinement(&self.entry, has_route)
    }

    /// Hashes the settings that are fixed when the member's program starts. If the hash changes, a
    /// running program must be started again for the new settings to apply.
    pub fn confinement_digest(&self) -> u64 {
        let file = &self.team.file;
        let is_network_open = file.network == Network::Open;
        let mut settings = json!([file.sandbox, self.entry.sandbox, is_network_open]);
        // A program that is confined as a whole keeps the paths and hosts that it started with.
        let has_route = false;
        if self.confinement(has_route) == Confinement::Process {
            settings = json!([settings, file.readable, file.writable, file.network]);
        }
        digest(settings.to_string().as_bytes())
    }

    /// Adapts the user's environment for the member's program, which must use nothing from the
    /// user's own checkout.
    pub fn adapt(&self, env: &mut Environment) {
        env.leave_checkout(&self.team.repository);
        env.set(variable::WORKTREE, self.dir());
        // pnpm refuses to change packages that were installed from another store than its own. The
        // set-up ran with the sandbox's home, so the program must use the store that it made.
        if let Some(store) = self.pnpm_store() {
            env.set("npm_config_store_dir", &store);
            env.set("pnpm_config_store_dir", &store);
        }
        // A headless agent's process is replaced when its environment changes. With the hash in a
        // variable, a change of confinement replaces the process too.
        env.set(
            "DESK_CONFINEMENT",
            format!("{:016x}", self.confinement_digest()),
        );
    }

    /// Finds pnpm's store, whose place depends on pnpm's version and on the system.
    fn pnpm_store(&self) -> Option<PathBuf> {
        let home = private_folder(&self.team, self.handle.as_str()).join("home");
        let places = [
            self.dir().join("node_modules/.pnpm-store"),
            home.join(".local/share/pnpm/store"),
            home.join("Library/pnpm/store"),
        ];
        places.into_iter().find(|place| place.is_dir())
    }

    /// Returns the words to put before a program, so that all of it runs in the sandbox. Of its own
    /// variables, it keeps those in `variable_names`.
    pub fn launcher(&self, home: &Home, variable_names: Vec<String>) -> Result<Vec<String>> {
        let role = HelperRole::Process(home.path().into(), self.sandbox(), variable_names);
        self.helper_command(home, &role)
    }

    pub(super) fn desk_program(&self, home: &Home) -> Result<String> {
        let desk = match home.sandbox_record(&self.team.channel)? {
            Some(record) => record.desk,
            None => std::env::current_exe().unwrap_or_default(),
        };
        Ok(desk.display().to_string())
    }

    /// Returns the command line that starts desk in a role.
    pub(super) fn helper_command(&self, home: &Home, role: &HelperRole) -> Result<Vec<String>> {
        let mut words = vec![self.desk_program(home)?];
        words.extend(role.arguments()?);
        Ok(words)
    }
}
