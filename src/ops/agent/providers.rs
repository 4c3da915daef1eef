//! Listing providers and their models.

use serde::Serialize;

use crate::agents::providers::Provider;
use crate::agents::{self, AgentPlan};
use crate::environment::Environment;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::NamedAgent;
use crate::protocol::agent::ProviderName;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, Note};
use crate::protocol::nearest;
use crate::store::{Choice, Home};
use crate::{Error, Result};

fn failure(provider: &ProviderName, ending: &Ending) -> Error {
    let error = Language::current().error(provider.as_str(), ending);
    error.unwrap_or_else(|| Error::failed(format!("{provider} cannot be used")))
}

pub fn require(home: &Home, name: &ProviderName) -> Result<Provider> {
    let settings = home.settings()?;
    let found = Provider::find(&settings, name, &Environment::current(home));
    match found.and_then(Provider::offered) {
        Ok(provider) => Ok(provider),
        Err(ending @ Ending::UnknownProvider { .. }) => {
            let meant = nearest(name.as_str(), Provider::names(&settings));
            Err(failure(name, &ending).or_meant(meant))
        }
        Err(ending) => Err(failure(name, &ending)),
    }
}

/// A provider, as `ta providers` lists it.
#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub id: ProviderName,
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub login: Option<String>,
    /// Why the provider would not start, if desk can tell.
    pub problem: Option<String>,
}

/// Returns the providers that are installed or named in the settings, and the names of the
/// programs that the other providers lack.
pub fn list(home: &Home) -> Result<(Vec<Offer>, Vec<String>)> {
    let settings = home.settings()?;
    let mut offers = Vec::new();
    let mut absent = Vec::new();
    let env = Environment::current(home);
    for name in Provider::names(&settings) {
        match Provider::find(&settings, &name, &env).and_then(Provider::offered) {
            Ok(provider) => offers.push(describe(&name, provider, &env)),
            Err(Ending::MissingProgram { program }) => absent.push(program),
            Err(ending) => home.report(&failure(&name, &ending)),
        }
    }
    Ok((offers, absent))
}

fn describe(name: &ProviderName, provider: Provider, env: &Environment) -> Offer {
    let problem = match provider.check_command(&provider.extend(env.clone()), ".".as_ref()) {
        Ok(()) => None,
        Err(ending) => Some(failure(name, &ending).message),
    };
    Offer {
        id: provider.id,
        name: provider.title,
        command: provider.command,
        args: provider.args,
        login: provider.login,
        problem,
    }
}

/// Warns the operator of what an agent cannot do because nobody has trusted its folder.
pub fn trust_warning(home: &Home, named: &NamedAgent) -> Result<Option<String>> {
    let language = Language::current();
    let settings = home.settings()?;
    let env = Environment::current(home);

    match AgentPlan::new(home, named.clone(), &settings, Some(&env)) {
        Ok(plan) if !plan.untrusted_files.is_empty() => {
            let note = Note::Untrusted {
                agent: named.name.clone(),
                files: plan.untrusted_files,
                first: true,
            };
            Ok(Some(language.note(&note)))
        }
        Err(ending @ Ending::Untrusted { .. }) => {
            let error = language.error(named.name.as_str(), &ending);
            Ok(error.map(|error| error.one_line()))
        }
        _ => Ok(None),
    }
}

pub(super) fn chosen_or_default(
    home: &Home,
    chosen: Option<&ProviderName>,
) -> Result<ProviderName> {
    match chosen {
        Some(name) => Ok(name.clone()),
        None => default(home),
    }
}

/// The provider that the settings name, or else the first one that works, or else the first one.
pub fn default(home: &Home) -> Result<ProviderName> {
    if let Some(chosen) = home.settings()?.default_provider {
        return Ok(chosen);
    }
    let (offers, absent) = list(home)?;
    let working = offers.iter().find(|offer| offer.problem.is_none());
    if let Some(offer) = working.or(offers.first()) {
        return Ok(offer.id.clone());
    }
    Err(Error::refused("no provider is installed").hint(format!(
        "install one ({}), or add your own under \"agents\" in settings.json",
        absent.join(", ")
    )))
}

/// Lists a provider's models, with `default` first. The provider is started only if its list is
/// not cached, or with `refresh`.
pub async fn models(home: &Home, name: &ProviderName, refresh: bool) -> Result<Vec<Choice>> {
    let provider = require(home, name)?;
    let mut models = match home.models(name) {
        Some(cached) if !refresh => cached,
        _ => fetch_models(home, name, &provider).await?,
    };

    let default = Choice {
        id: "default".into(),
        name: provider.title,
    };
    models.retain(|model| model.id != default.id);
    models.insert(0, default);
    Ok(models)
}

async fn fetch_models(
    home: &Home,
    name: &ProviderName,
    provider: &Provider,
) -> Result<Vec<Choice>> {
    let listed = agents::list_models(home, provider).await;
    let models = listed.map_err(|ending| failure(name, &ending))?;
    home.or_report(home.save_models(name, &models));
    Ok(models)
}

pub struct ListProviders;

pub struct Providers {
    /// The providers that are installed, or named in the settings.
    pub offers: Vec<Offer>,
    /// The programs that the other providers lack.
    pub absent: Vec<String>,
    pub default: Option<ProviderName>,
}

impl Operation for ListProviders {
    type Reply = Providers;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (offers, absent) = list(cx.home)?;
        Ok(Providers {
            offers,
            absent,
            default: default(cx.home).ok(),
        })
    }
}

pub struct ListModels {
    /// `None` lists the models of every provider. One that fails is then reported and left out.
    pub provider: Option<ProviderName>,
    pub refresh: bool,
}

#[derive(Serialize)]
pub struct Model {
    pub provider: ProviderName,
    #[serde(flatten)]
    pub choice: Choice,
}

impl Operation for ListModels {
    type Reply = Vec<Model>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let names = if let Some(name) = &self.provider {
            vec![name.clone()]
        } else {
            let (offers, _) = list(cx.home)?;
            offers.into_iter().map(|offer| offer.id).collect()
        };
        let requests = names.iter().map(|name| models(cx.home, name, self.refresh));
        let replies = crate::runtime::new()?.block_on(futures::future::join_all(requests));

        let mut all = Vec::new();
        for (provider, reply) in names.iter().zip(replies) {
            match reply {
                Ok(choices) => {
                    for choice in choices {
                        let provider = provider.clone();
                        all.push(Model { provider, choice });
                    }
                }
                Err(error) if self.provider.is_some() => return Err(error),
                Err(error) => cx.home.report(&error),
            }
        }
        Ok(all)
    }
}
