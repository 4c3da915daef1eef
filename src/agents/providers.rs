//! The providers of headless agents: the programs that we know, as the user's settings change them,
//! and the user's own.

use std::path::Path;

use serde_json::{Map, Value};

use crate::environment::Environment;
use crate::programs::{self, Facts, Program};
use crate::protocol::agent::turn::Ending;
use crate::protocol::agent::{Policy, ProviderName};
use crate::store::{ProviderSettings, Settings};

const NPX: &str = "npx";

#[derive(Clone)]
pub struct Provider {
    pub id: ProviderName,
    pub title: String,
    pub command: String,
    pub args: Vec<String>,
    pub login: Option<String>,
    pub permissions: Policy,
    pub(super) facts: Facts,
    pub(super) program: Option<&'static dyn Program>,
    /// The missing program, if any, that keeps this provider from being offered.
    lacks: Option<&'static str>,
    settings: ProviderSettings,
}

/// The command that an npm package such as `@scope/name@1.0` installs.
fn command_of(package: &str) -> &str {
    let name = package.rsplit('/').next().unwrap_or(package);
    name.split('@').next().unwrap_or(name)
}

impl Provider {
    /// Programs are looked for on the `PATH` of `env`.
    pub fn find(settings: &Settings, id: &ProviderName, env: &Environment) -> Result<Self, Ending> {
        let program = programs::of_provider(id.as_str());
        let own = match (settings.agents.get(id), program) {
            (Some(None), _) | (None, None) => {
                return Err(Ending::UnknownProvider {
                    provider: id.clone(),
                });
            }
            (own, _) => own.cloned().flatten(),
        };
        let facts = program.map_or(Facts::PLAIN, |program| program.facts());
        let is_installed = |command: &&str| env.find_program(command, Path::new("/")).is_some();
        let installed = facts.commands.iter().copied().find(is_installed);
        let adapter = facts.adapter.map(command_of).filter(is_installed);
        let usual = installed.or(facts.commands.first().copied());
        let lacks = usual.filter(|_| installed.or(adapter).is_none() && own.is_none());
        let own = own.unwrap_or_default();
        let usual_args = program.map_or(Vec::new(), |_| facts.acp_arguments.to_vec());
        // The user's `args` for an adapter are those of npx.
        let adapter = adapter.filter(|_| own.args.is_none());
        let (command, args) = match (own.command.as_deref().or(adapter), facts.adapter, usual) {
            (Some(command), ..) | (None, None, Some(command)) => (command, usual_args),
            (None, Some(package), _) => (NPX, vec!["-y", package]),
            (None, None, None) => {
                let message = format!("agents.{id} in settings.json has no command");
                return Err(Ending::NotRun {
                    message,
                    hint: Some("add \"command\" to it".into()),
                });
            }
        };
        // A program that goes by two names signs in under the one that is there.
        let login = installed
            .filter(|_| facts.commands.contains(&facts.login))
            .unwrap_or(facts.login);
        let title = program.map_or(id.as_str(), |_| facts.title);
        Ok(Self {
            id: id.clone(),
            title: own.name.clone().unwrap_or_else(|| title.into()),
            command: command.into(),
            args: own
                .args
                .clone()
                .unwrap_or_else(|| args.into_iter().map(Into::into).collect()),
            login: own.login.clone().or(program.map(|_| login.into())),
            permissions: own.permissions.unwrap_or_default(),
            facts,
            program,
            lacks,
            settings: own,
        })
    }

    /// Every name that is not turned off: ours first, then the user's.
    pub fn names(settings: &Settings) -> Vec<ProviderName> {
        let ours = programs::ALL
            .iter()
            .filter_map(|program| program.facts().provider.parse().ok());
        let theirs = settings
            .agents
            .keys()
            .filter(|id| programs::of_provider(id.as_str()).is_none());
        let all = ours.chain(theirs.cloned());
        all.filter(|name| !matches!(settings.agents.get(name), Some(None)))
            .collect()
    }

    /// Fails unless it is installed, or named in the settings.
    pub fn offered(self) -> Result<Self, Ending> {
        match self.lacks {
            Some(program) => Err(Ending::MissingProgram {
                program: program.into(),
            }),
            None => Ok(self),
        }
    }

    /// Adds the variables that the user's settings give this provider.
    pub fn extend(&self, mut env: Environment) -> Environment {
        for (name, value) in &self.settings.env {
            env.set(name, value);
        }
        env
    }

    /// Whether the user's settings name its policy.
    pub fn has_own_policy(&self) -> bool {
        self.settings.permissions.is_some()
    }

    /// Fails if its command is not there to run.
    pub fn check_command(&self, env: &Environment, dir: &Path) -> Result<(), Ending> {
        let has = |program: &str| env.find_program(program, dir).is_some();
        match self.command.as_str() {
            NPX if !has(NPX) || !has("node") => Err(Ending::MissingNode),
            command if !has(command) => Err(Ending::MissingProgram {
                program: command.into(),
            }),
            _ => Ok(()),
        }
    }

    /// The package that npx may have to download before the provider can start.
    pub fn download(&self) -> Option<&'static str> {
        self.facts.adapter.filter(|_| self.command == NPX)
    }

    pub fn client_meta(&self) -> Option<Map<String, Value>> {
        self.settings
            .client_meta
            .clone()
            .or_else(|| (self.facts.client_meta)().as_object().cloned())
    }

    /// The user's own choices for a session, by an option's id or category.
    pub fn options(&self) -> &Map<String, Value> {
        &self.settings.options
    }
}
