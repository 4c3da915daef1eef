//! Works out all that one sandbox may reach, and what its commands find there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::toolchains::Finder;
use crate::Result;
use crate::environment::Environment;
use crate::platform::path_rules::{PathAccess, PathRules};
use crate::platform::system;
use crate::protocol::team::sandbox::{HostPattern, Isolation, Network};
use crate::protocol::team::{Folder, TeamVariables, variable};
use crate::protocol::{ChannelName, SessionName};
use crate::store::sandboxes::SandboxRecord;
use crate::store::teams::TeamRecord;
use crate::store::{Dir, Home};

/// With these, a tool would look for its caches and settings in the user's own home.
const USERS_FOLDERS: [&str; 6] = [
    "CARGO_HOME",
    "GIT_CONFIG_GLOBAL",
    "GOPATH",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];

/// Whose commands a sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    SetUp,
    Check,
    Member,
}

/// Which hosts the proxy connects to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum NetworkReach {
    Nowhere,
    /// These hosts, and those that have been learned.
    Known(Vec<HostPattern>),
    /// Any host, which is then learned.
    Learning,
    Everywhere,
}

/// The part of a policy that the confined process is told.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Interior {
    /// `None` if the team's file turns the sandbox off.
    pub bounds: Option<PathRules>,
    pub env: Environment,
    /// The files that the commands' own home gets, by their path in it.
    pub home_files: BTreeMap<PathBuf, String>,
    /// The links in that home, each to the same place in the user's.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// The ports of the user's loopback that are forwarded.
    pub forwarded_ports: Vec<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxPolicy {
    pub(super) desk_home: PathBuf,
    /// The team's channel, and the worktree's name.
    pub(super) owner: Option<(ChannelName, String)>,
    pub(super) dir: PathBuf,
    pub(super) interior: Interior,
    pub(super) reach: NetworkReach,
    pub(super) proxy_variables: BTreeMap<String, String>,
    /// The session as which its commands speak to desk. With none, they cannot reach desk.
    pub(super) session: Option<SessionName>,
}

/// Where a worktree's commands have their home and their temporary folder.
pub fn private_folder(team: &TeamRecord, worktree: &str) -> PathBuf {
    team.root.join(".sandbox").join(worktree)
}

fn user_home(team: &TeamRecord) -> PathBuf {
    Environment::from(&team.env).user_home().unwrap_or_default()
}

/// A folder comes before what is in it.
fn expand(team: &TeamRecord, paths: &[Folder]) -> Vec<PathBuf> {
    let expand = |path: &Folder| user_home(team).join(path.as_str().trim_start_matches("~/"));
    let mut paths = Vec::from_iter(paths.iter().map(expand));
    paths.sort();
    paths
}

fn system_bounds(isolation: Isolation) -> PathRules {
    let mut bounds = PathRules::new(isolation);
    bounds.shares_network = isolation == Isolation::Landlock;
    for folder in system::SYSTEM_FOLDERS {
        bounds.set(folder.as_ref(), PathAccess::Read);
    }
    for path in system::SYSTEM_SECRETS {
        bounds.set(path.as_ref(), PathAccess::Hidden);
    }
    bounds
}

fn grant_reading(bounds: &mut PathRules, path: &Path) {
    if path
        .canonicalize()
        .is_ok_and(|real| bounds.access_to(&real) != PathAccess::Write)
    {
        bounds.set(path, PathAccess::Read);
    }
}

fn set_all(env: &mut Environment, variables: &TeamVariables) {
    variables
        .iter()
        .for_each(|(name, value)| env.set(name.as_str(), value.as_str()));
}

/// A team's settings, as they apply to one worktree.
struct WorktreeSettings<'a> {
    home: &'a Home,
    team: &'a TeamRecord,
    record: &'a SandboxRecord,
    worktree: &'a str,
    purpose: Purpose,
}

impl WorktreeSettings<'_> {
    fn private(&self, name: &str) -> PathBuf {
        private_folder(self.team, self.worktree).join(name)
    }

    fn bounds(&self, isolation: Isolation) -> Result<PathRules> {
        let Self {
            home, team, record, ..
        } = self;
        let mut bounds = system_bounds(isolation);
        bounds.shares_network |= team.file.network == Network::Open;
        let hidden = [
            &user_home(team),
            &team.repository,
            &record.git_dir,
            &team.root,
        ];
        for folder in hidden
            .into_iter()
            .filter(|folder| folder.parent().is_some())
        {
            bounds.set(folder, PathAccess::Hidden);
        }
        let own = [
            team.worktree(self.worktree),
            self.private("home"),
            self.private("tmp"),
        ];
        for folder in own.iter().chain(&expand(team, &team.file.writable)) {
            bounds.set(folder, PathAccess::Write);
        }
        for path in record
            .readable
            .iter()
            .chain(&expand(team, &team.file.readable))
        {
            grant_reading(&mut bounds, path);
        }
        bounds.hide_whole(home.path());
        // A prompt names the files that are attached to a task, such as a failed check's output.
        if self.purpose == Purpose::Member
            && let Some(attachments) = home.ensure_attachments(&team.channel)?
        {
            bounds.set(&attachments, PathAccess::Read);
        }
        Ok(bounds)
    }

    fn environment(&self) -> Result<Environment> {
        let Self {
            home,
            team,
            record,
            worktree,
            ..
        } = self;
        let mut env = Environment::from(&team.env);
        record
            .mirror_variables
            .iter()
            .for_each(|(name, value)| env.set(name, value));
        env.append_to_path(record.desk.parent().unwrap_or(&record.desk));
        env.set("TMPDIR", self.private("tmp"));
        if let Some(worktree) = home.worktree(&team.channel, worktree)? {
            env.set(variable::PORT, worktree.port.to_string());
        }
        if self.purpose != Purpose::Member {
            env.set("CI", "true");
        }
        // Install scripts download with Node's own fetch. Elsewhere this would only add a warning to
        // the output of each run of Node.
        if self.purpose == Purpose::SetUp {
            env.set("NODE_USE_ENV_PROXY", "1");
        }
        match record.isolation {
            Some(isolation) => {
                USERS_FOLDERS.iter().for_each(|name| env.remove(name));
                env.set("HOME", self.private("home"));
                env.set(variable::SANDBOX, team.channel.as_str());
                // The address of a socket is short, and tests often make one there.
                if isolation == Isolation::Namespaces {
                    env.set("TMPDIR", "/tmp");
                } else {
                    // pnpm would otherwise take its locks in /tmp, which is closed.
                    env.set("XDG_RUNTIME_DIR", self.private("tmp"));
                }
            }
            None => {
                for (name, value) in &record.proxy_variables {
                    env.set(name, value);
                    env.set(name.to_ascii_lowercase(), value);
                }
            }
        }
        set_all(&mut env, &team.file.env);
        Ok(env)
    }

    fn home_links(&self) -> BTreeMap<PathBuf, PathBuf> {
        let Self { team, record, .. } = self;
        let user_home = user_home(team);
        let mut granted = Vec::from_iter(record.readable.iter().cloned());
        granted.retain(|path| {
            let is_replaced = |name| *path == user_home.join(name);
            !path.starts_with(&record.git_dir) && !record.home_files.keys().any(is_replaced)
        });
        granted.extend(expand(team, &team.file.readable));
        granted.extend(expand(team, &team.file.writable));
        granted.sort();

        let mut links = BTreeMap::new();
        for path in granted {
            let Ok(name) = path.strip_prefix(&user_home) else {
                continue;
            };
            let is_linked = name.ancestors().any(|folder| links.contains_key(folder));
            if path != user_home && path.exists() && !is_linked {
                links.insert(name.to_owned(), path);
            }
        }
        links
    }

    fn reach(&self) -> NetworkReach {
        let network = &self.team.file.network;
        match network {
            Network::Open => NetworkReach::Everywhere,
            Network::Closed if self.purpose != Purpose::SetUp => NetworkReach::Nowhere,
            Network::Closed | Network::Hosts(_) => {
                let hosts = network.hosts().iter().chain(&self.record.local_mirrors);
                NetworkReach::Known(hosts.cloned().collect())
            }
        }
    }
}

impl SandboxPolicy {
    pub fn new(
        home: &Home,
        team: &TeamRecord,
        record: &SandboxRecord,
        worktree: &str,
        purpose: Purpose,
    ) -> Result<Self> {
        let settings = WorktreeSettings {
            home,
            team,
            record,
            worktree,
            purpose,
        };
        Dir::ensure_at(&settings.private("home"))?;
        Dir::ensure_at(&settings.private("tmp"))?;
        let mut env = settings.environment()?;
        let mut session = None;
        if purpose == Purpose::Member {
            let member = worktree.parse()?;
            session = team.sessions.get(&member).cloned();
            team.file
                .entry_of(&member)
                .inspect(|entry| set_all(&mut env, &entry.env));
        }

        let reach = settings.reach();
        let mut forwarded_ports = Vec::new();
        if let NetworkReach::Known(hosts) = &reach
            && record.isolation == Some(Isolation::Namespaces)
        {
            forwarded_ports.extend(hosts.iter().filter_map(HostPattern::local_port));
            forwarded_ports.sort_unstable();
            forwarded_ports.dedup();
        }
        let interior = Interior {
            bounds: record
                .isolation
                .map(|isolation| settings.bounds(isolation))
                .transpose()?,
            env,
            home_files: record.home_files.clone(),
            home_links: settings.home_links(),
            forwarded_ports,
        };
        Ok(Self {
            desk_home: home.path().into(),
            owner: Some((team.channel.clone(), worktree.into())),
            dir: team.worktree(worktree),
            interior,
            reach,
            proxy_variables: record.proxy_variables.clone(),
            session,
        })
    }

    /// A sandbox that can write only `dir`.
    pub(super) fn for_probe(home: &Home, isolation: Isolation, dir: &Path) -> Self {
        let mut bounds = system_bounds(isolation);
        bounds.set(dir, PathAccess::Write);
        if let Ok(own) = std::env::current_exe() {
            bounds.set(&own, PathAccess::Read);
        }
        let interior = Interior {
            bounds: Some(bounds),
            env: Environment::default(),
            home_files: BTreeMap::new(),
            home_links: BTreeMap::new(),
            forwarded_ports: Vec::new(),
        };
        Self {
            desk_home: home.path().into(),
            owner: None,
            dir: dir.into(),
            interior,
            reach: NetworkReach::Nowhere,
            proxy_variables: BTreeMap::new(),
            session: None,
        }
    }

    /// Lets the commands reach any host, and has each such host remembered for all later sandboxes.
    /// Use this only where no code of an agent's can run.
    #[must_use]
    pub fn learning(mut self) -> Self {
        if matches!(self.reach, NetworkReach::Known(_)) {
            self.reach = NetworkReach::Learning;
        }
        self
    }

    /// `dir` must be in the worktree.
    #[must_use]
    pub fn starting_in(self, dir: PathBuf) -> Self {
        Self { dir, ..self }
    }

    /// Lets the commands read a program of the user's own, and the files that its command line names.
    pub(super) fn admit_program(&mut self, team: &TeamRecord, words: &[PathBuf]) {
        let Some(bounds) = &mut self.interior.bounds else {
            return;
        };
        let mut finder = Finder::new(&user_home(team), &[&team.root, &self.desk_home]);
        words.iter().for_each(|word| finder.add_program(word));
        finder
            .finish()
            .iter()
            .for_each(|path| grant_reading(bounds, path));
    }
}
