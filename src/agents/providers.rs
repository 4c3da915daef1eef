//! The providers of headless agents: the programs that desk knows, as the user's settings change
//! them, and those that the user has added.
//!
//! A provider's command must speak ACP. Some programs do so themselves. Others need an adapter, an
//! npm package that runs from `PATH` if it is installed, and otherwise through npx.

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
    /// The command with which a user signs in.
    pub login: Option<String>,
    pub permissions: Policy,
    pub(super) facts: Facts,
    /// `None` for a provider that the user has added.
    pub(super) program: Option<&'static dyn Program>,
    /// The missing program, if any, that keeps this provider from being offered.
    missing_program: Option<&'static str>,
    settings: ProviderSettings,
}

/// The command that an npm package such as `@scope/name@1.0` installs.
fn command_of(package: &str) -> &str {
    let name = package.rsplit('/').next().unwrap_or(package);
    name.split('@').next().unwrap_or(name)
}

/// Which of a program's commands are on `PATH`.
struct InstalledCommands {
    program: Option<&'static str>,
    adapter: Option<&'static str>,
}

impl InstalledCommands {
    fn find(facts: &Facts, env: &Environment) -> Self {
        let is_installed = |command: &&str| env.find_program(command, Path::new("/")).is_some();
        Self {
            program: facts.commands.iter().copied().find(is_installed),
            adapter: facts.adapter.map(command_of).filter(is_installed),
        }
    }
}

/// Chooses the command that speaks ACP, and the arguments that it gets unless the user sets others.
fn choose_command<'a>(
    facts: &Facts,
    installed: &InstalledCommands,
    user_settings: &'a ProviderSettings,
    acp_arguments: &[&'static str],
) -> Option<(&'a str, Vec<&'static str>)> {
    if let Some(command) = &user_settings.command {
        return Some((command, acp_arguments.to_vec()));
    }
    // The user's `args` for an adapter are those of npx, so with them npx must run.
    if let Some(adapter) = installed.adapter
        && user_settings.args.is_none()
    {
        return Some((adapter, acp_arguments.to_vec()));
    }
    if let Some(package) = facts.adapter {
        return Some((NPX, vec!["-y", package]));
    }
    let command = installed.program.or(facts.commands.first().copied())?;
    Some((command, acp_arguments.to_vec()))
}

/// A program that goes by two names signs in under the one that is installed.
fn login_command(facts: &Facts, installed: &InstalledCommands) -> &'static str {
    match installed.program {
        Some(command) if facts.commands.contains(&facts.login) => command,
        _ => facts.login,
    }
}

/// The user turns a provider off by setting its entry to `null`.
fn is_turned_off(settings: &Settings, id: &ProviderName) -> bool {
    matches!(settings.agents.get(id), Some(None))
}

impl Provider {
    /// Programs are looked for on the `PATH` of `env`.
    pub fn find(settings: &Settings, id: &ProviderName, env: &Environment) -> Result<Self, Ending> {
        let program = programs::of_provider(id.as_str());
        let is_in_settings = settings.agents.contains_key(id);
        if is_turned_off(settings, id) || (program.is_none() && !is_in_settings) {
            return Err(Ending::UnknownProvider {
                provider: id.clone(),
            });
        }
        let user_settings = settings
            .agents
            .get(id)
            .cloned()
            .flatten()
            .unwrap_or_default();
        let facts = program.map_or(Facts::PLAIN, |program| program.facts());

        let installed = InstalledCommands::find(&facts, env);
        let is_installed = installed.program.is_some() || installed.adapter.is_some();
        let missing_program = if is_installed || is_in_settings {
            None
        } else {
            facts.commands.first().copied()
        };

        let is_known = program.is_some();
        let acp_arguments = if is_known { facts.acp_arguments } else { &[] };
        let Some((command, usual_args)) =
            choose_command(&facts, &installed, &user_settings, acp_arguments)
        else {
            return Err(Ending::NotRun {
                message: format!("agents.{id} in settings.json has no command"),
                hint: Some("add \"command\" to it".into()),
            });
        };
        let args = match &user_settings.args {
            Some(args) => args.clone(),
            None => usual_args.into_iter().map(String::from).collect(),
        };
        let usual_title = if is_known { facts.title } else { id.as_str() };
        let usual_login = is_known.then(|| login_command(&facts, &installed).to_owned());

        Ok(Self {
            id: id.clone(),
            title: user_settings
                .name
                .clone()
                .unwrap_or_else(|| usual_title.into()),
            command: command.into(),
            args,
            login: user_settings.login.clone().or(usual_login),
            permissions: user_settings.permissions.unwrap_or_default(),
            facts,
            program,
            missing_program,
            settings: user_settings,
        })
    }

    /// Every name that is not turned off: the known programs first, and then the user's own.
    pub fn names(settings: &Settings) -> Vec<ProviderName> {
        let mut names: Vec<ProviderName> = programs::ALL
            .iter()
            .filter_map(|program| program.facts().provider.parse().ok())
            .collect();
        for name in settings.agents.keys() {
            if programs::of_provider(name.as_str()).is_none() {
                names.push(name.clone());
            }
        }
        names.retain(|name| !is_turned_off(settings, name));
        names
    }

    /// Fails unless the provider is installed, or named in the settings.
    pub fn offered(self) -> Result<Self, Ending> {
        match self.missing_program {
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

    /// Fails if the provider's command is not on the `PATH` of `env`.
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
    pub fn package_to_download(&self) -> Option<&'static str> {
        if self.command == NPX {
            self.facts.adapter
        } else {
            None
        }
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
