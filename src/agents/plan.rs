//! Works out how an agent is started, from its settings, its folder and an environment.
//!
//! A [`HeadlessSetup`] starts with defaults. The agent's own settings change it, then its team
//! does, and last its program's module in `programs`. The result is an [`AgentPlan`]. The plan's
//! [`Launch`] is the part that decides which process the agent runs in.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::mcp_server::AgentMcpServer;
use super::providers::Provider;
use crate::environment::Environment;
use crate::programs::{HeadlessSetup, Modes, Program, route};
use crate::protocol::agent::turn::Ending;
use crate::protocol::agent::{Policy, ProviderName, Role};
use crate::protocol::team::sandbox::Confinement;
use crate::protocol::{NamedAgent, SessionName};
use crate::sandbox::{Membership, SandboxWrappers};
use crate::store::{Home, Settings, read_env_file};

/// How a process is started. Agents whose launches are equal share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub provider: ProviderName,
    /// The command line that `command` is appended to, such as one that enters a sandbox. If this
    /// is empty, `command` is started directly.
    pub launcher: Vec<String>,
    pub command: String,
    pub args: Vec<String>,
    pub env: Environment,
    /// The folder that the process starts in. Each session names its own.
    pub dir: PathBuf,
    /// The `_meta` of the client's capabilities in the ACP handshake.
    pub client_meta: Option<Map<String, Value>>,
    /// More parameters for each request that opens or reopens a session.
    pub session_params: Map<String, Value>,
}

/// An agent, with the launch details worked out from the settings.
pub struct AgentPlan {
    pub named: NamedAgent,
    pub provider: Provider,
    pub policy: Policy,
    pub launch: Launch,
    pub mcp_server: AgentMcpServer,
    pub modes: Modes,
    /// The folder's own files that are left out, because nobody has trusted it.
    pub untrusted_files: Vec<PathBuf>,
    /// The launch passes the agent's role by an argument or a variable, so no request need do so.
    pub is_role_in_system_prompt: bool,
    /// The scripts through which the agent's commands enter its team's sandbox, if they do.
    pub wrappers: Option<SandboxWrappers>,
    /// Commands are to need no approval, once they are proven to enter that sandbox.
    pub wants_blanket_approval: bool,
    pub is_team_member: bool,
}

/// The setup of `provider` for an agent that has chosen nothing, and is in no team.
fn default_setup<'a>(
    home: &'a Home,
    provider: &Provider,
    dir: &'a Path,
    role: &'a Role,
    mut env: Environment,
) -> HeadlessSetup<'a> {
    env.set("DESK_HOME", home.path());
    env.set("DESK_SESSION_ID", SessionName::any_agent().as_str());
    env.set("PWD", dir);
    env.remove("TMUX_PANE");
    HeadlessSetup {
        home,
        dir,
        policy: Policy::Ask,
        is_policy_default: false,
        checkout: None,
        wrappers: None,
        launcher: Vec::new(),
        role,
        is_trusted: false,
        untrusted_files: Vec::new(),
        arguments: provider.args.clone(),
        env,
        modes: provider.facts.modes,
        session_params: Map::new(),
        is_role_in_system_prompt: false,
        is_server_name_taken: false,
    }
}

/// Lets the provider's module in `programs` change the setup. That module is first told which of
/// the folder's files must not take effect.
fn apply_program_setup(provider: &Provider, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
    let Some(program) = provider.program else {
        return Ok(());
    };
    if !is_folder_trusted(program, setup) {
        setup.untrusted_files = route::folder_files(&provider.facts, setup.dir, &setup.env);
    }
    program.set_up_headless(setup)
}

/// Whether the settings and hooks in the agent's folder may take effect.
fn is_folder_trusted(program: &dyn Program, setup: &HeadlessSetup<'_>) -> bool {
    // The user has told desk to trust this agent's folder.
    if setup.is_trusted {
        return true;
    }
    // The program may trust the user's repository, and with it the worktrees. But a sandboxed
    // command could write a hook into its worktree, and the program would run that hook outside.
    if setup.is_untrusted_worktree() {
        return false;
    }
    program.trusts(setup)
}

/// The variables from the provider's settings, the agent's env file and the agent's own settings.
/// Each of these overrides those before it.
fn configured_variables(
    home: &Home,
    provider: &Provider,
    named: &NamedAgent,
) -> Result<Environment, Ending> {
    let mut variables = provider.extend(Environment::default());
    if let Some(file) = &named.agent.env_file {
        for variable in read_env_file(file)? {
            variables.set(variable.name, variable.value);
        }
    }
    for (name, value) in home.variables(&named.agent.id)? {
        variables.set(name, value);
    }
    Ok(variables)
}

/// Adapts the setup to the agent's team and its sandbox. `configured` are the variables of
/// [`configured_variables`].
fn join_team(
    provider: &Provider,
    name: &SessionName,
    member: Membership,
    configured: &Environment,
    setup: &mut HeadlessSetup<'_>,
) -> Result<(), Ending> {
    member.adapt(&mut setup.env);
    // A team member has a process to itself, since no other agent has its folder.
    setup.env.set("DESK_SESSION_ID", name.as_str());
    setup.checkout = Some(member.team.repository.clone());

    let has_route = provider.facts.route.is_some();
    match member.confinement(has_route) {
        Confinement::Nothing => {}
        Confinement::Commands => {
            let wrappers = SandboxWrappers::new(setup.home, member, &setup.env);
            // A command has escaped the sandbox before. `allow` would approve the next one too, so
            // fall back to a policy that asks before commands.
            if setup.policy == Policy::Allow && wrappers.has_been_bypassed() {
                setup.policy = Policy::Edits;
            }
            setup.wrappers = Some(wrappers);
        }
        Confinement::Process => {
            let variable_names = configured
                .texts()
                .map(|(name, _)| name.to_owned())
                .collect();
            setup.launcher = member.launcher(setup.home, variable_names)?;
            // The whole program is inside the sandbox, so all that it does is confined and needs no
            // approval. The stricter `ask` and `deny` are kept.
            if setup.policy == Policy::Edits {
                setup.policy = Policy::Allow;
            }
        }
    }
    Ok(())
}

impl Launch {
    fn from_setup(provider: &Provider, setup: HeadlessSetup<'_>) -> Self {
        // An adapter is an npm package, which may be started with npx. npx runs outside the
        // sandbox, and would obey an `.npmrc` or a `node_modules` that a command has written into
        // the worktree. So an adapter starts in a folder that no command can write.
        let dir = match &setup.wrappers {
            Some(wrappers) if provider.facts.adapter.is_some() => wrappers.private_folder(),
            _ => setup.dir.to_owned(),
        };
        Self {
            provider: provider.id.clone(),
            launcher: setup.launcher,
            command: provider.command.clone(),
            args: setup.arguments,
            env: setup.env,
            dir,
            client_meta: provider.client_meta(),
            session_params: setup.session_params,
        }
    }

    /// Plans a launch that belongs to no agent, in a folder that has nothing to run.
    pub fn without_agent(home: &Home, provider: &Provider, dir: &Path) -> Result<Self, Ending> {
        let role = Role::default();
        let env = provider.extend(Environment::current(home));
        let mut setup = default_setup(home, provider, dir, &role, env);
        apply_program_setup(provider, &mut setup)?;
        Ok(Self::from_setup(provider, setup))
    }
}

impl AgentPlan {
    /// `forwarded_env` is the environment of the command that the turn is for.
    pub fn new(
        home: &Home,
        named: NamedAgent,
        settings: &Settings,
        forwarded_env: Option<&Environment>,
    ) -> Result<Self, Ending> {
        let agent = &named.agent;
        let mut env = match forwarded_env {
            Some(env) => env.clone(),
            None => Environment::for_work_in(home, &named.dir),
        };
        let provider = Provider::find(settings, &agent.provider, &env)?;
        let configured = configured_variables(home, &provider, &named)?;
        env.extend(&configured);

        let mut setup = default_setup(home, &provider, &named.dir, &agent.role, env);
        setup.policy = agent.permissions.unwrap_or(provider.permissions);
        setup.is_policy_default = agent.permissions.is_none() && !provider.has_own_policy();
        setup.is_trusted = agent.trusted;
        if let Some(member) = Membership::of(home, &named.name, &named.dir)? {
            join_team(&provider, &named.name, member, &configured, &mut setup)?;
        }
        apply_program_setup(&provider, &mut setup)?;

        Ok(Self {
            mcp_server: AgentMcpServer::for_agent(&named, &setup),
            policy: setup.policy,
            modes: setup.modes,
            untrusted_files: setup.untrusted_files.clone(),
            is_role_in_system_prompt: setup.is_role_in_system_prompt,
            wrappers: setup.wrappers.clone(),
            wants_blanket_approval: setup.wants_blanket_approval(),
            is_team_member: setup.checkout.is_some(),
            launch: Launch::from_setup(&provider, setup),
            provider,
            named,
        })
    }
}
