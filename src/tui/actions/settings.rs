//! Choosing an agent's provider, model, thinking level and policy.

use clap::ValueEnum;

use super::steps::run;
use crate::Result;
use crate::client::Client;
use crate::ops::{Choices, ListModels, ListProviders, SetAgent, ShowAgent};
use crate::protocol::agent::{Policy, Thinking};
use crate::protocol::{Line, NamedAgent, SessionName};
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::style::{DIM, PLAIN, span};

const DEFAULT: &str = "default";

#[derive(Clone, Copy)]
enum ChannelSetting {
    Provider,
    Model,
    Thinking,
    Policy,
}

pub fn set(name: &SessionName, choices: Choices) -> DialogStep {
    let name = name.clone();
    run(move |client| {
        client
            .call(SetAgent {
                name: name.clone(),
                choices,
            })
            .map(|_| format!("Changed {name}"))
    })
}

/// Each option is a value, a few words about it, and the change that it stands for.
fn choose(
    title: &str,
    name: SessionName,
    now: &str,
    options: Vec<(String, String, Choices)>,
) -> Dialog {
    let at = options.iter().position(|(value, ..)| value == now);
    let option = |(value, about, choices)| {
        (
            vec![span(format!("{value:14} "), PLAIN), span(about, DIM)],
            choices,
        )
    };
    let options = options.into_iter().map(option).collect();
    Dialog::one_of(format!("{title} of {name}"), options, move |choices| {
        Ok(set(&name, choices))
    })
    .starting_at(at)
}

fn providers(client: &Client) -> Result<Vec<(String, String, Choices)>> {
    let offers = client.call(ListProviders)?.offers.into_iter();
    Ok(offers
        .map(|it| {
            (
                it.id.to_string(),
                it.problem.unwrap_or(it.name),
                Choices {
                    provider: Some(it.id),
                    ..Choices::default()
                },
            )
        })
        .collect())
}

fn models(client: &Client, named: &NamedAgent) -> Result<Vec<(String, String, Choices)>> {
    let listed = client.call(ListModels {
        provider: Some(named.agent.provider.clone()),
        refresh: false,
    })?;
    let listed = listed
        .into_iter()
        .map(|it| it.choice)
        .filter(|it| it.id != DEFAULT);
    let all = [(None, "the provider's own".into())]
        .into_iter()
        .chain(listed.map(|it| (Some(Line::lossy(&it.id)), it.name)));
    Ok(all
        .map(|(model, about)| {
            (
                or_default(model.as_ref()),
                about,
                Choices {
                    model: Some(model),
                    ..Choices::default()
                },
            )
        })
        .collect())
}

fn levels() -> Vec<(String, String, Choices)> {
    let all = [None]
        .into_iter()
        .chain(Thinking::value_variants().iter().copied().map(Some));
    all.map(|level| {
        (
            or_default(level),
            String::new(),
            Choices {
                thinking: Some(level),
                ..Choices::default()
            },
        )
    })
    .collect()
}

fn policies() -> Vec<(String, String, Choices)> {
    let about = |policy: &Policy| Some(policy.to_possible_value()?.get_help()?.to_string());
    let option = |it: &Policy| {
        (
            it.to_string(),
            about(it).unwrap_or_default(),
            Choices {
                permissions: Some(*it),
                ..Choices::default()
            },
        )
    };
    Policy::value_variants().iter().map(option).collect()
}

fn or_default(value: Option<impl ToString>) -> String {
    value.map_or(DEFAULT.into(), |value| value.to_string())
}

pub fn menu(named: NamedAgent, client: &Client) -> Result<Dialog> {
    let agent = &named.agent;
    let policy = client.call(ShowAgent(named.name.clone()))?.policy;
    let settings = [
        (
            "Provider",
            agent.provider.to_string(),
            ChannelSetting::Provider,
        ),
        (
            "Model",
            or_default(agent.model.as_ref()),
            ChannelSetting::Model,
        ),
        (
            "Thinking",
            or_default(agent.thinking),
            ChannelSetting::Thinking,
        ),
        ("Policy", policy.to_string(), ChannelSetting::Policy),
    ];
    let options = settings.map(|it| {
        (
            vec![span(format!("{:10}", it.0), PLAIN), span(&it.1, DIM)],
            it,
        )
    });
    let client = client.clone();
    Ok(Dialog::one_of(
        format!("Options of {}", named.name),
        options.into(),
        move |(title, now, setting)| {
            let named = named.clone();
            let options = match setting {
                ChannelSetting::Provider => providers(&client)?,
                ChannelSetting::Thinking => levels(),
                ChannelSetting::Policy => policies(),
                // A provider that has never run is started to be asked.
                ChannelSetting::Model => {
                    let meanwhile = format!("Asking {} for its models…", named.agent.provider);
                    let ask = move |client: &Client| {
                        Ok(Done::Show(choose(
                            title,
                            named.name.clone(),
                            &now,
                            models(client, &named)?,
                        )))
                    };
                    return Ok(DialogStep::Fetch(meanwhile, Box::new(ask)));
                }
            };
            Ok(DialogStep::Show(choose(title, named.name, &now, options)))
        },
    ))
}
