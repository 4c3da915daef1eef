//! The menus that choose an agent's provider, model, thinking level and policy.

use clap::ValueEnum;

use super::steps::run_and_report;
use crate::Result;
use crate::client::Client;
use crate::ops::{Choices, ListModels, ListProviders, SetAgent, ShowAgent};
use crate::protocol::agent::{Policy, Thinking};
use crate::protocol::{Line, NamedAgent, SessionName};
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog, MenuItem};
use crate::tui::lines::span;
use crate::tui::style::{DIM, PLAIN};

const DEFAULT: &str = "default";

#[derive(Clone, Copy)]
enum AgentSetting {
    Provider,
    Model,
    Thinking,
    Policy,
}

impl AgentSetting {
    fn label(self) -> &'static str {
        match self {
            Self::Provider => "Provider",
            Self::Model => "Model",
            Self::Thinking => "Thinking",
            Self::Policy => "Policy",
        }
    }
}

/// One value that a setting can take.
struct SettingOption {
    value: String,
    description: String,
    /// The change that sets this value.
    change: Choices,
}

pub fn change_agent(name: &SessionName, choices: Choices) -> ChatEffect {
    let name = name.clone();
    run_and_report(move |client| {
        client.call(SetAgent {
            name: name.clone(),
            choices,
        })?;
        Ok(format!("Changed {name}"))
    })
}

/// Lists the settings with their current values. Picking one opens the menu of its options.
pub fn menu(named: NamedAgent, client: &Client) -> Result<Dialog> {
    let agent = &named.agent;
    let policy = client.call(ShowAgent(named.name.clone()))?.policy;
    let settings = [
        (AgentSetting::Provider, agent.provider.to_string()),
        (AgentSetting::Model, or_default(agent.model.as_ref())),
        (AgentSetting::Thinking, or_default(agent.thinking)),
        (AgentSetting::Policy, policy.to_string()),
    ];
    let items = settings.map(|(setting, current)| MenuItem {
        label: vec![
            span(format!("{:10}", setting.label()), PLAIN),
            span(&current, DIM),
        ],
        value: (setting, current),
    });

    let title = format!("Options of {}", named.name);
    let client = client.clone();
    Ok(Dialog::pick_one(
        title,
        items.into(),
        move |(setting, current)| {
            let options = match setting {
                AgentSetting::Provider => provider_options(&client)?,
                AgentSetting::Model => return Ok(load_model_menu(named.clone(), current)),
                AgentSetting::Thinking => thinking_options(),
                AgentSetting::Policy => policy_options(),
            };
            Ok(ChatEffect::Show(option_menu(
                setting,
                named.name.clone(),
                &current,
                options,
            )))
        },
    ))
}

/// This can be slow, because a provider that has never run must be started to list its models.
fn load_model_menu(named: NamedAgent, current: String) -> ChatEffect {
    ChatEffect::RunSlow {
        status: format!("Asking {} for its models…", named.agent.provider),
        job: Box::new(move |client| {
            let options = model_options(client, &named)?;
            let menu = option_menu(AgentSetting::Model, named.name, &current, options);
            Ok(ChatJobOutcome::Show(menu))
        }),
    }
}

fn option_menu(
    setting: AgentSetting,
    name: SessionName,
    current: &str,
    options: Vec<SettingOption>,
) -> Dialog {
    let title = format!("{} of {name}", setting.label());
    let selected = options.iter().position(|option| option.value == current);
    let items = options.into_iter().map(|option| MenuItem {
        label: vec![
            span(format!("{:14} ", option.value), PLAIN),
            span(option.description, DIM),
        ],
        value: option.change,
    });
    let menu = Dialog::pick_one(title, items.collect(), move |change| {
        Ok(change_agent(&name, change))
    });
    menu.with_selected(selected)
}

fn provider_options(client: &Client) -> Result<Vec<SettingOption>> {
    let mut options = Vec::new();
    for offer in client.call(ListProviders)?.offers {
        options.push(SettingOption {
            value: offer.id.to_string(),
            description: offer.problem.unwrap_or(offer.name),
            change: Choices {
                provider: Some(offer.id),
                ..Choices::default()
            },
        });
    }
    Ok(options)
}

fn model_options(client: &Client, named: &NamedAgent) -> Result<Vec<SettingOption>> {
    let models = client.call(ListModels {
        provider: Some(named.agent.provider.clone()),
        refresh: false,
    })?;

    let mut options = vec![model_option(None, "the provider's own".into())];
    for model in models {
        let choice = model.choice;
        if choice.id != DEFAULT {
            options.push(model_option(Some(Line::lossy(&choice.id)), choice.name));
        }
    }
    Ok(options)
}

fn model_option(model: Option<Line>, description: String) -> SettingOption {
    SettingOption {
        value: or_default(model.as_ref()),
        description,
        change: Choices {
            model: Some(model),
            ..Choices::default()
        },
    }
}

fn thinking_options() -> Vec<SettingOption> {
    let mut options = vec![thinking_option(None)];
    for &level in Thinking::value_variants() {
        options.push(thinking_option(Some(level)));
    }
    options
}

fn thinking_option(level: Option<Thinking>) -> SettingOption {
    SettingOption {
        value: or_default(level),
        description: String::new(),
        change: Choices {
            thinking: Some(level),
            ..Choices::default()
        },
    }
}

fn policy_options() -> Vec<SettingOption> {
    let mut options = Vec::new();
    for &policy in Policy::value_variants() {
        options.push(SettingOption {
            value: policy.to_string(),
            description: policy_help(policy).unwrap_or_default(),
            change: Choices {
                permissions: Some(policy),
                ..Choices::default()
            },
        });
    }
    options
}

/// The text that `--help` gives for a policy.
fn policy_help(policy: Policy) -> Option<String> {
    Some(policy.to_possible_value()?.get_help()?.to_string())
}

fn or_default(value: Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => DEFAULT.into(),
    }
}
