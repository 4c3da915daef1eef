//! The ACP programs that we know, and what the settings make of them. Adding one touches only
//! the table below.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::protocol::agent::{Policy, ProviderName};
use crate::protocol::turn::Ending;
use crate::store::{ProviderSettings, Settings};

const NPX: &str = "npx";

struct BuiltIn {
    id: &'static str,
    title: &'static str,
    /// It is offered when one of these is installed.
    programs: &'static [&'static str],
    /// An npm package that speaks ACP for it. With none, the program is run with `args`.
    adapter: Option<&'static str>,
    args: &'static [&'static str],
    env: &'static [(&'static str, &'static str)],
    login: &'static str,
    /// Its mode for the policies `ask` and `deny`.
    asking_mode: &'static str,
    /// For a provider that has no such mode.
    asking_env: &'static [(&'static str, &'static str)],
    /// Its modes for the policy `allow`, by preference.
    open_modes: &'static [&'static str],
    client_meta: fn() -> Value,
}

const PLAIN: BuiltIn = BuiltIn {
    id: "",
    title: "",
    programs: &[],
    adapter: None,
    args: &["--acp"],
    env: &[],
    login: "",
    asking_mode: "default",
    asking_env: &[],
    open_modes: &[],
    client_meta: Value::default,
};

const BUILT_IN: [BuiltIn; 6] = [
    BuiltIn {
        id: "claude-code",
        title: "Claude Code",
        programs: &["claude"],
        adapter: Some("@agentclientprotocol/claude-agent-acp@0.117.1"),
        args: &[],
        login: "claude",
        ..PLAIN
    },
    BuiltIn {
        id: "codex",
        title: "Codex",
        programs: &["codex"],
        adapter: Some("@agentclientprotocol/codex-acp@2.14.1"),
        args: &[],
        login: "codex login",
        asking_mode: "read-only",
        ..PLAIN
    },
    BuiltIn {
        id: "codebuddy-code",
        title: "CodeBuddy Code",
        programs: &["cbc", "codebuddy"],
        env: &[("CODEBUDDY_CODE_MODE_ENABLED", "1")],
        login: "cbc",
        open_modes: &["fullAccess", "bypassPermissions"],
        client_meta: || json!({"codebuddy.ai": {"mainAgentSupport": true, "toolModeSupport": true}}),
        ..PLAIN
    },
    BuiltIn { id: "gemini", title: "Gemini CLI", programs: &["gemini"], login: "gemini", ..PLAIN },
    BuiltIn {
        id: "opencode",
        title: "OpenCode",
        programs: &["opencode"],
        args: &["acp"],
        login: "opencode auth login",
        asking_env: &[("OPENCODE_PERMISSION", r#"{"edit":"ask","bash":"ask","webfetch":"ask"}"#)],
        ..PLAIN
    },
    BuiltIn { id: "qwen", title: "Qwen Code", programs: &["qwen"], login: "qwen", ..PLAIN },
];

#[derive(Clone)]
pub struct Provider {
    pub id: ProviderName,
    pub title: String,
    pub command: String,
    pub args: Vec<String>,
    pub login: Option<String>,
    pub permissions: Policy,
    /// The program whose absence keeps it from being offered.
    lacks: Option<&'static str>,
    settings: ProviderSettings,
    built_in: &'static BuiltIn,
}

/// How a process is started. Agents whose launches are equal share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub provider: ProviderName,
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
    pub client_meta: Option<Map<String, Value>>,
}

fn is_installed(program: &str) -> bool {
    which::which(program).is_ok()
}

impl Provider {
    pub fn find(settings: &Settings, id: &ProviderName) -> Result<Self, Ending> {
        let unknown = || Ending::UnknownProvider { provider: id.clone() };
        let built_in = BUILT_IN.iter().find(|built_in| built_in.id == id.as_str());
        let own = match (settings.agents.get(id), built_in) {
            (Some(None), _) | (None, None) => return Err(unknown()),
            (own, _) => own.cloned().flatten(),
        };
        let base = built_in.unwrap_or(&PLAIN);
        let installed = base.programs.iter().copied().find(|program| is_installed(program));
        let program = installed.or(base.programs.first().copied());
        let lacks = program.filter(|_| installed.is_none() && own.is_none());
        let own = own.unwrap_or_default();
        let base_args = built_in.map_or(&[][..], |built_in| built_in.args);
        let (command, args) = match (&own.command, base.adapter, program) {
            (Some(command), ..) => (command.as_str(), base_args.to_vec()),
            (None, Some(adapter), _) => (NPX, vec!["-y", adapter]),
            (None, None, Some(program)) => (program, base_args.to_vec()),
            (None, None, None) => {
                let message = format!("agents.{id} in settings.json has no command");
                return Err(Ending::NotRun { message, hint: Some("add \"command\" to it".into()) });
            }
        };
        // CodeBuddy goes by two names, and signs in under the one that is there.
        let login = installed.filter(|_| base.programs.contains(&base.login)).unwrap_or(base.login);
        Ok(Self {
            id: id.clone(),
            title: own
                .name
                .clone()
                .unwrap_or_else(|| built_in.map_or(id.as_str(), |b| b.title).into()),
            command: command.into(),
            args: own.args.clone().unwrap_or_else(|| args.into_iter().map(Into::into).collect()),
            login: own.login.clone().or(built_in.map(|_| login.into())),
            permissions: own.permissions.unwrap_or_default(),
            lacks,
            settings: own,
            built_in: base,
        })
    }

    /// Every name that is not turned off: ours first, then the user's.
    pub fn names(settings: &Settings) -> Vec<ProviderName> {
        let mut names: Vec<ProviderName> =
            BUILT_IN.iter().filter_map(|b| b.id.parse().ok()).collect();
        names.extend(
            settings
                .agents
                .keys()
                .filter(|name| !names.contains(name))
                .cloned()
                .collect::<Vec<_>>(),
        );
        names.retain(|name| !matches!(settings.agents.get(name), Some(None)));
        names
    }

    /// Fails unless it is installed, or named in the settings.
    pub fn offered(self) -> Result<Self, Ending> {
        match self.lacks {
            Some(program) => Err(Ending::MissingProgram { program: program.into() }),
            None => Ok(self),
        }
    }

    /// Fails if its command is not there to run.
    pub fn check_command(&self, dir: &Path) -> Result<(), Ending> {
        let path =
            self.settings.env.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH"));
        let has = |program: &str| which::which_in(program, path.as_ref(), dir).is_ok();
        match self.command.as_str() {
            NPX if !has(NPX) || !has("node") => Err(Ending::MissingNode),
            command if !has(command) => Err(Ending::MissingProgram { program: command.into() }),
            _ => Ok(()),
        }
    }

    pub fn launch(&self, dir: &Path, policy: Policy) -> Launch {
        let asking = self
            .built_in
            .asking_env
            .iter()
            .filter(|_| matches!(policy, Policy::Ask | Policy::Deny));
        let own = self
            .built_in
            .env
            .iter()
            .chain(asking)
            .map(|&(name, value)| (name.into(), value.into()));
        let built_in_meta = || (self.built_in.client_meta)().as_object().cloned();
        Launch {
            provider: self.id.clone(),
            command: self.command.clone(),
            args: self.args.clone(),
            env: own.chain(self.settings.env.clone()).collect(),
            dir: dir.to_owned(),
            client_meta: self.settings.client_meta.clone().or_else(built_in_meta),
        }
    }

    /// The modes that suit a policy, by preference. None leaves the provider's own.
    pub fn modes(&self, policy: Policy) -> Vec<&'static str> {
        match policy {
            Policy::Ask | Policy::Deny => vec![self.built_in.asking_mode],
            Policy::Allow => self.built_in.open_modes.to_vec(),
            Policy::Edits => Vec::new(),
        }
    }

    /// The user's own choices for a session, by an option's id or category.
    pub fn options(&self) -> &Map<String, Value> {
        &self.settings.options
    }
}
