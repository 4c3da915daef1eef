//! Works out all that one sandbox may reach, and what its commands find there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::toolchains::ToolchainFinder;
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

/// These are removed in a sandbox. They would send a tool to the user's own home for its caches and
/// settings, and that home is hidden.
const USER_FOLDER_VARIABLES: [&str; 6] = [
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
    #[serde(rename = "bounds")]
    pub rules: Option<PathRules>,
    pub env: Environment,
    /// The files that the commands' own home gets, by their path in it.
    pub home_files: BTreeMap<PathBuf, String>,
    /// The links in that home, each to the same place in the user's.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// The ports of the user's loopback that are forwarded.
    pub forwarded_ports: Vec<u16>,
}

/// All that a monitor needs to start one sandbox, and to be its proxy.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxPolicy {
    pub(super) desk_home: PathBuf,
    /// The team's channel, and the worktree's name. `None` in a sandbox that only tests whether an
    /// isolation works.
    pub(super) owner: Option<(ChannelName, String)>,
    /// The folder in which the command starts.
    pub(super) dir: PathBuf,
    pub(super) interior: Interior,
    pub(super) reach: NetworkReach,
    /// The user's own proxy settings, which desk's proxy obeys.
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

/// Resolves paths from a team's file. They are sorted, so that a folder comes before what is in it.
fn expand_home(team: &TeamRecord, folders: &[Folder]) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folders
        .iter()
        .map(|folder| user_home(team).join(folder.as_str().trim_start_matches("~/")))
        .collect();
    paths.sort();
    paths
}

/// The folders beside the repository that the team's file lets the sandbox read.
pub fn neighbours_of(team: &TeamRecord) -> Vec<PathBuf> {
    let paths = expand_home(team, &team.file.readable);
    let mut neighbours: Vec<_> = paths.iter().flat_map(|path| path.canonicalize()).collect();
    neighbours.retain(|path| {
        let is_other = *path != team.repository && *path != team.root;
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        is_other && !is_hidden && path.parent() == team.repository.parent()
    });
    neighbours.sort();
    neighbours.dedup();
    neighbours
}

fn system_rules(isolation: Isolation) -> PathRules {
    let mut rules = PathRules::new(isolation);
    // Landlock cannot give a process a network of its own.
    rules.shares_network = isolation == Isolation::Landlock;
    for folder in system::SYSTEM_FOLDERS {
        rules.set(folder.as_ref(), PathAccess::Read);
    }
    for path in system::SYSTEM_SECRETS {
        rules.set(path.as_ref(), PathAccess::Hidden);
    }
    rules
}

/// Makes a path readable, unless it is missing or already writable.
fn allow_reading(rules: &mut PathRules, path: &Path) {
    if let Ok(real) = path.canonicalize()
        && rules.access_to(&real) != PathAccess::Write
    {
        rules.set(path, PathAccess::Read);
    }
}

pub(super) fn set_team_variables(env: &mut Environment, variables: &TeamVariables) {
    for (name, value) in variables {
        env.set(name.as_str(), value.as_str());
    }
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
    fn private_path(&self, name: &str) -> PathBuf {
        private_folder(self.team, self.worktree).join(name)
    }

    /// Builds the rules in four steps: hide the user's folders, open what may be written, open what
    /// may be read, and hide desk's home. A later rule overrides an earlier one for the same path,
    /// so no key of the team's file can open desk's home.
    fn rules(&self, isolation: Isolation) -> Result<PathRules> {
        let team = self.team;
        let mut rules = system_rules(isolation);
        rules.shares_network |= team.file.network == Network::Open;

        // A path with no rule is hidden anyway, but these may lie in a readable folder such as
        // /opt.
        let user_home = user_home(team);
        for folder in [
            &user_home,
            &team.repository,
            &self.record.git_dir,
            &team.root,
        ] {
            // A user's home may be `/`, which cannot be hidden.
            if folder.parent().is_some() {
                rules.set(folder, PathAccess::Hidden);
            }
        }

        rules.set(&team.worktree(self.worktree), PathAccess::Write);
        rules.set(&self.private_path("home"), PathAccess::Write);
        rules.set(&self.private_path("tmp"), PathAccess::Write);
        for folder in expand_home(team, &team.file.writable) {
            rules.set(&folder, PathAccess::Write);
        }

        for path in &self.record.readable {
            allow_reading(&mut rules, path);
        }
        for path in expand_home(team, &team.file.readable) {
            allow_reading(&mut rules, &path);
        }
        for neighbour in neighbours_of(team) {
            let link = team.root.join(neighbour.file_name().unwrap_or_default());
            if link.read_link().is_ok_and(|target| target == neighbour) {
                rules.set(&link, rules.access_to(&neighbour));
            }
        }

        rules.hide_whole(self.home.path());
        // A prompt names the files that are attached to a task, such as a failed check's output.
        if self.purpose == Purpose::Member
            && let Some(attachments) = self.home.ensure_attachments(&team.channel)?
        {
            rules.set(&attachments, PathAccess::Read);
        }
        Ok(rules)
    }

    fn environment(&self) -> Result<Environment> {
        let Self { team, record, .. } = self;
        let mut env = Environment::from(&team.env);
        for (name, value) in &record.mirror_variables {
            env.set(name, value);
        }
        env.append_to_path(record.desk.parent().unwrap_or(&record.desk));
        env.set("TMPDIR", self.private_path("tmp"));
        if let Some(worktree) = self.home.worktree(&team.channel, self.worktree)? {
            for (name, value) in team.worktree_variables(self.worktree, worktree.port) {
                env.set(name, value);
            }
        }

        if self.purpose != Purpose::Member {
            env.set("CI", "true");
        }
        // Install scripts download with Node's own fetch, which ignores the proxy without this.
        // Only the set-up gets it, because it adds a warning to the output of each run of Node.
        if self.purpose == Purpose::SetUp {
            env.set("NODE_USE_ENV_PROXY", "1");
        }

        if let Some(isolation) = record.isolation {
            self.use_private_folders(&mut env, isolation);
            env.set(variable::SANDBOX, team.channel.as_str());
        } else {
            // With no sandbox, commands use the user's own proxy.
            for (name, value) in &record.proxy_variables {
                env.set(name, value);
                env.set(name.to_ascii_lowercase(), value);
            }
        }

        set_team_variables(&mut env, &team.file.env);
        Ok(env)
    }

    fn use_private_folders(&self, env: &mut Environment, isolation: Isolation) {
        for name in USER_FOLDER_VARIABLES {
            env.remove(name);
        }
        env.set("HOME", self.private_path("home"));
        if isolation == Isolation::Namespaces {
            // The sandbox has a /tmp of its own. It is better than the private folder, because
            // tests often make a socket in TMPDIR, and a socket's path must be short.
            env.set("TMPDIR", "/tmp");
        } else {
            // pnpm would otherwise take its locks in /tmp, which is closed.
            env.set("XDG_RUNTIME_DIR", self.private_path("tmp"));
        }
    }

    /// Returns the ports of the user's loopback that commands may reach. They need forwarding only
    /// if the sandbox has a loopback of its own.
    fn forwarded_ports(&self, reach: &NetworkReach) -> Vec<u16> {
        let mut ports = Vec::new();
        if let NetworkReach::Known(hosts) = reach
            && self.record.isolation == Some(Isolation::Namespaces)
        {
            ports.extend(hosts.iter().filter_map(HostPattern::local_port));
            ports.sort_unstable();
            ports.dedup();
        }
        ports
    }

    /// Links each path that is granted in the user's home into the commands' home, where tools look
    /// for it.
    fn home_links(&self) -> BTreeMap<PathBuf, PathBuf> {
        let Self { team, record, .. } = self;
        let user_home = user_home(team);
        let mut granted = Vec::new();
        for path in &record.readable {
            let has_own_copy = record
                .home_files
                .keys()
                .any(|name| *path == user_home.join(name));
            if !has_own_copy && !path.starts_with(&record.git_dir) {
                granted.push(path.clone());
            }
        }
        granted.extend(expand_home(team, &team.file.readable));
        granted.extend(expand_home(team, &team.file.writable));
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
            // Even with a closed network, the set-up must download its packages.
            Network::Closed if self.purpose != Purpose::SetUp => NetworkReach::Nowhere,
            Network::Closed | Network::Hosts(_) => {
                let hosts = network.hosts().iter().chain(&self.record.local_mirrors);
                NetworkReach::Known(hosts.cloned().collect())
            }
        }
    }
}

impl SandboxPolicy {
    /// Works out a worktree's policy, and creates its private home and temporary folder. Those must
    /// exist first, since a rule for a missing path is dropped.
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
        Dir::ensure_at(&settings.private_path("home"))?;
        Dir::ensure_at(&settings.private_path("tmp"))?;
        let mut env = settings.environment()?;
        let mut session = None;
        if purpose == Purpose::Member {
            // A member's worktree is named after its handle.
            let member = worktree.parse()?;
            session = team.sessions.get(&member).cloned();
            if let Some(entry) = team.file.entry_of(&member) {
                set_team_variables(&mut env, &entry.env);
            }
        }

        let reach = settings.reach();
        let rules = match record.isolation {
            Some(isolation) => Some(settings.rules(isolation)?),
            None => None,
        };
        let interior = Interior {
            rules,
            env,
            home_files: record.home_files.clone(),
            home_links: settings.home_links(),
            forwarded_ports: settings.forwarded_ports(&reach),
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
        let mut rules = system_rules(isolation);
        rules.set(dir, PathAccess::Write);
        if let Ok(own) = std::env::current_exe() {
            rules.set(&own, PathAccess::Read);
        }
        let interior = Interior {
            rules: Some(rules),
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

    /// Starts the command in `dir`, which must be in the worktree.
    #[must_use]
    pub fn starting_in(self, dir: PathBuf) -> Self {
        Self { dir, ..self }
    }

    /// Lets the commands read a program of the user's own, and the files that its command line
    /// names.
    pub(super) fn admit_program(&mut self, team: &TeamRecord, words: &[OsString]) {
        let Some(rules) = &mut self.interior.rules else {
            return;
        };
        let mut finder = ToolchainFinder::new(&user_home(team), &[&team.root, &self.desk_home]);
        for word in words {
            finder.add_program(Path::new(word));
        }
        for path in finder.finish() {
            allow_reading(rules, &path);
        }
    }
}
