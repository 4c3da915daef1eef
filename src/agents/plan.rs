//! Works out how an agent is started, from its settings, its folder and an environment.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::providers::Provider;
use super::toolbox::Toolbox;
use crate::environment::Environment;
use crate::programs::{HeadlessSetup, Modes};
use crate::protocol::agent::{Policy, ProviderName, Role};
use crate::protocol::turn::Ending;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::{Home, Settings, read_env_file};

/// How a process is started. Agents whose launches are equal share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub provider: ProviderName,
    pub command: String,
    pub args: Vec<String>,
    pub env: Environment,
    pub dir: PathBuf,
    pub client_meta: Option<Map<String, Value>>,
    /// More parameters for each request that opens or reopens a session.
    pub session: Map<String, Value>,
}

/// An agent, with the launch details worked out from the settings.
pub struct Plan {
    pub named: NamedAgent,
    pub provider: Provider,
    pub policy: Policy,
    pub launch: Launch,
    pub toolbox: Toolbox,
    pub modes: Modes,
    /// The folder's own files that are left out, because nobody has trusted it.
    pub untrusted_files: Vec<PathBuf>,
    /// The launch puts the role in the system prompt.
    pub has_role: bool,
}

/// The files in and above `dir` that could make a provider run commands. The user's own, in their
/// home folder, do not count.
fn folder_files(provider: &Provider, dir: &Path, env: &Environment) -> Vec<PathBuf> {
    let user = env.user_home().and_then(|user| user.canonicalize().ok()).unwrap_or_default();
    let folders = dir.ancestors().filter(|folder| !user.starts_with(folder));
    let names = provider.facts.folder_files;
    let paths = folders.flat_map(|folder| names.iter().map(|name| folder.join(name)));
    paths.filter(|path| path.symlink_metadata().is_ok()).collect()
}

/// Prepares a start of `provider`, adapted by its module in `programs`.
fn set_up<'a>(
    home: &'a Home,
    provider: &Provider,
    dir: &'a Path,
    (policy, role, is_trusted): (Policy, &'a Role, bool),
    mut env: Environment,
) -> Result<HeadlessSetup<'a>, Ending> {
    env.set("DESK_HOME", home.path());
    env.set("DESK_SESSION_ID", SessionName::any_agent().as_str());
    env.set("PWD", dir);
    env.remove("TMUX_PANE");
    let mut setup = HeadlessSetup {
        home,
        dir,
        policy,
        role,
        is_trusted,
        untrusted_files: Vec::new(),
        arguments: provider.args.clone(),
        env,
        modes: provider.facts.modes,
        session: Map::new(),
        has_role: false,
        is_server_name_taken: false,
    };
    if let Some(program) = provider.program {
        if !is_trusted && !program.trusts(&setup) {
            setup.untrusted_files = folder_files(provider, dir, &setup.env);
        }
        program.set_up_headless(&mut setup)?;
    }
    Ok(setup)
}

impl Launch {
    fn of(provider: &Provider, setup: HeadlessSetup<'_>) -> Self {
        Self {
            provider: provider.id.clone(),
            command: provider.command.clone(),
            args: setup.arguments,
            env: setup.env,
            dir: setup.dir.to_owned(),
            client_meta: provider.client_meta(),
            session: setup.session,
        }
    }

    /// Plans a launch that belongs to no agent, in a folder that has nothing to run.
    pub fn bare(home: &Home, provider: &Provider, dir: &Path) -> Result<Self, Ending> {
        let (env, role) = (provider.extend(Environment::current(home)), Role::default());
        Ok(Self::of(provider, set_up(home, provider, dir, (Policy::Ask, &role, false), env)?))
    }
}

impl Plan {
    /// `lent` is the environment of the command that the turn is for.
    pub fn new(
        home: &Home,
        named: NamedAgent,
        settings: &Settings,
        lent: Option<&Environment>,
    ) -> Result<Self, Ending> {
        let agent = &named.agent;
        let base = lent.cloned().unwrap_or_else(|| Environment::for_work_in(home, &named.dir));
        let provider = Provider::find(settings, &agent.provider, &base)?;
        let mut env = provider.extend(base);
        for variable in agent.env_file.as_deref().map_or(Ok(Vec::new()), read_env_file)? {
            env.set(variable.name, variable.value);
        }
        for (name, value) in home.variables(&agent.id)? {
            env.set(name, value);
        }
        let policy = agent.permissions.unwrap_or(provider.permissions);
        let setup = set_up(home, &provider, &named.dir, (policy, &agent.role, agent.trusted), env)?;
        Ok(Self {
            toolbox: Toolbox::of(home, &named, policy, &setup),
            modes: setup.modes,
            untrusted_files: setup.untrusted_files.clone(),
            has_role: setup.has_role,
            launch: Launch::of(&provider, setup),
            provider,
            policy,
            named,
        })
    }
}
