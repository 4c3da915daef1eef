//! Which providers and models there are.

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
use crate::store::{Choice, Home};
use crate::{Error, Result};

fn failure(provider: &ProviderName, ending: &Ending) -> Error {
    let error = Language::current().error(provider.as_str(), ending);
    error.unwrap_or_else(|| Error::failed(format!("{provider} cannot be used")))
}

pub fn require(home: &Home, name: &ProviderName) -> Result<Provider> {
    Provider::find(&home.settings()?, name, &Environment::current(home))
        .and_then(Provider::offered)
        .map_err(|ending| failure(name, &ending))
}

#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub id: ProviderName,
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub login: Option<String>,
    /// Why it would not start, if we can tell.
    pub problem: Option<String>,
}

/// Those that are installed, or named in the settings. Then the programs that the others lack.
pub fn list(home: &Home) -> Result<(Vec<Offer>, Vec<String>)> {
    let settings = home.settings()?;
    let mut offers = Vec::new();
    let mut absent = Vec::new();
    let env = Environment::current(home);
    for name in Provider::names(&settings) {
        match Provider::find(&settings, &name, &env).and_then(Provider::offered) {
            Ok(provider) => {
                let problem = provider
                    .check_command(&provider.extend(env.clone()), ".".as_ref())
                    .err()
                    .map(|ending| failure(&name, &ending).message);
                let Provider {
                    id,
                    title,
                    command,
                    args,
                    login,
                    ..
                } = provider;
                offers.push(Offer {
                    id,
                    name: title,
                    command,
                    args,
                    login,
                    problem,
                });
            }
            Err(Ending::MissingProgram { program }) => absent.push(program),
            Err(ending) => home.report(&failure(&name, &ending)),
        }
    }
    Ok((offers, absent))
}

/// What the operator should know about an agent's folder, if nobody has trusted it.
pub fn distrust(home: &Home, named: &NamedAgent) -> Result<Option<String>> {
    let language = Language::current();
    let name = &named.name;
    Ok(
        match AgentPlan::new(
            home,
            named.clone(),
            &home.settings()?,
            Some(&Environment::current(home)),
        ) {
            Ok(AgentPlan {
                untrusted_files: files,
                ..
            }) if !files.is_empty() => Some(language.note(&Note::Untrusted {
                agent: name.clone(),
                files,
                first: true,
            })),
            Err(ending @ Ending::Untrusted { .. }) => language
                .error(name.as_str(), &ending)
                .map(|error| error.one_line()),
            _ => None,
        },
    )
}

pub fn default(home: &Home) -> Result<ProviderName> {
    if let Some(chosen) = home.settings()?.default_provider {
        return Ok(chosen);
    }
    let (offers, absent) = list(home)?;
    let best = offers.iter().min_by_key(|offer| offer.problem.is_some());
    best.map(|offer| offer.id.clone()).ok_or_else(|| {
        Error::refused("no provider is installed").hint(format!(
            "install one ({}), or add your own under \"agents\" in settings.json",
            absent.join(", ")
        ))
    })
}

/// `default` first. The provider is started only if it has never listed them, or with `refresh`.
pub async fn models(home: &Home, name: &ProviderName, refresh: bool) -> Result<Vec<Choice>> {
    let provider = require(home, name)?;
    let mut models = if let Some(cached) = home.models(name).filter(|_| !refresh) {
        cached
    } else {
        let listed = agents::list_models(home, &provider)
            .await
            .map_err(|ending| failure(name, &ending))?;
        home.or_report(home.save_models(name, &listed));
        listed
    };
    models.retain(|model| model.id != "default");
    models.insert(
        0,
        Choice {
            id: "default".into(),
            name: provider.title,
        },
    );
    Ok(models)
}

pub struct ListProviders;

pub struct Providers {
    /// Those that are installed, or named in the settings.
    pub offers: Vec<Offer>,
    /// The programs that the others lack.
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
    /// With none, those of every provider. One that fails is then reported and left out.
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
        let names = match &self.provider {
            Some(name) => vec![name.clone()],
            None => list(cx.home)?.0.into_iter().map(|offer| offer.id).collect(),
        };
        let asking = names.iter().map(|name| models(cx.home, name, self.refresh));
        let listed = crate::runtime::new()?.block_on(futures::future::join_all(asking));
        let mut all = Vec::new();
        for (provider, choices) in names.iter().zip(listed) {
            match choices {
                Ok(choices) => all.extend(choices.into_iter().map(|choice| Model {
                    provider: provider.clone(),
                    choice,
                })),
                Err(error) if self.provider.is_some() => return Err(error),
                Err(error) => cx.home.report(&error),
            }
        }
        Ok(all)
    }
}
