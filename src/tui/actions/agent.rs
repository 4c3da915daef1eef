//! The actions on a headless agent.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::channel;
use super::settings::{self, change_agent};
use super::steps::{confirm_and_run, parse_optional, parse_path, run_and_report};
use crate::client::Client;
use crate::markup::turns;
use crate::ops::{
    AddAgents, Choices, CreateAgent, DeleteAgent, ForkAgent, ListProviders, OpenHistory,
    RenameAgent, RestartAgent, SoleChannels, StopAgent,
};
use crate::protocol::agent::Face;
use crate::protocol::{ChannelName, NamedAgent, SessionName};
use crate::tui::command::{AgentAction, TerminalRequest};
use crate::tui::destination::Destination;
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog, FormField, MenuItem};
use crate::tui::format;
use crate::tui::lines::span;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::PLAIN;
use crate::{Error, Result};

impl AgentAction {
    pub(super) fn begin(
        self,
        named: NamedAgent,
        client: &Client,
        snapshot: &ChatSnapshot,
    ) -> Result<ChatEffect> {
        Ok(match self {
            Self::Stop => stop(named.name),
            Self::Restart => confirm_restart(named.name),
            Self::Delete => confirm_delete(named.name, client)?,
            Self::CopyFolder => {
                ChatEffect::Terminal(TerminalRequest::Copy(named.dir.display().to_string()))
            }
            Self::Settings => ChatEffect::Show(settings::menu(named, client)?),
            Self::Compact => ChatEffect::Show(compact_dialog(named)),
            Self::Fork => ChatEffect::Show(fork_form(named.name)),
            Self::Title => ChatEffect::Show(title_form(&named)),
            Self::Role => ChatEffect::Show(role_form(&named)),
            Self::Face => ChatEffect::Show(face_menu(named.name)),
            Self::Join => ChatEffect::Show(join_menu(named.name, snapshot)),
            Self::Rename => ChatEffect::Show(rename_form(&named)),
            Self::Move => ChatEffect::Show(move_form(&named)),
            Self::Export => ChatEffect::Show(export_form(named.name)),
        })
    }
}

/// Creates an agent, which joins `channel` if one is given.
pub fn create(client: &Client, channel: Option<ChannelName>) -> ChatEffect {
    let mut default_provider = String::new();
    let mut installed = String::new();
    if let Ok(providers) = client.call(ListProviders) {
        let ids: Vec<&str> = providers
            .offers
            .iter()
            .map(|offer| offer.id.as_str())
            .collect();
        installed = ids.join(", ");
        if let Some(provider) = &providers.default {
            default_provider = provider.to_string();
        }
    }
    let current_dir = format::folder(&std::env::current_dir().unwrap_or_default());

    let fields = [
        FormField::new("Name").placeholder("an unused one"),
        FormField::new("Role").placeholder("what it is for"),
        FormField::new("Provider")
            .text(&default_provider)
            .placeholder(&installed),
        FormField::new("Folder").text(&current_dir),
    ];
    let form = Dialog::form("New agent", fields, move |[name, role, provider, dir]| {
        let choices = Choices {
            provider: parse_optional(&provider)?,
            role: parse_optional(&role)?,
            ..Choices::default()
        };
        let create = CreateAgent {
            name: parse_optional(&name)?,
            dir: parse_path(&dir),
            choices,
        };
        Ok(create_and_join(create, channel.clone()))
    });
    ChatEffect::Show(form)
}

fn create_and_join(create: CreateAgent, channel: Option<ChannelName>) -> ChatEffect {
    ChatEffect::run(|client| {
        let name = client.call(create)?.name;
        let Some(channel) = channel else {
            return Ok(ChatJobOutcome::GoTo(Destination::Agent(name)));
        };
        client.call(AddAgents {
            channel,
            agents: vec![name],
        })?;
        Ok(ChatJobOutcome::Nothing)
    })
}

fn stop(name: SessionName) -> ChatEffect {
    run_and_report(move |client| {
        let was_busy = client.call(StopAgent {
            name: name.clone(),
            waits: true,
        })?;
        if was_busy {
            Ok(format!("{name} has ended its turn"))
        } else {
            Ok(format!("{name} was idle"))
        }
    })
}

fn confirm_restart(name: SessionName) -> ChatEffect {
    let question = format!("Begin a new conversation with {name}? The old transcript stays.");
    confirm_and_run("Restart", question, move |client| {
        client.call(RestartAgent {
            name: name.clone(),
            dir: None,
        })?;
        Ok(format!("Restarted {name}"))
    })
}

fn confirm_delete(name: SessionName, client: &Client) -> Result<ChatEffect> {
    let sole_channels = client.call(SoleChannels(name.clone()))?;
    let mut question = vec![format!("Delete {name}? Its transcripts stay.")];
    for channel in &sole_channels {
        question.push(format!("#{channel} has no other agent, and goes too."));
    }

    let job = move |client: &Client| {
        client.call(DeleteAgent {
            name: name.clone(),
            doomed: sole_channels,
        })?;
        Ok(format!("Deleted {name}"))
    };
    Ok(confirm_and_run(
        "Delete the agent",
        question.join("\n"),
        job,
    ))
}

fn compact_dialog(named: NamedAgent) -> Dialog {
    let question = format!("Have {} shorten its own context?", named.name);
    Dialog::confirm("Compact", question, move || {
        ChatEffect::Prompt(Box::new(named.clone()), "/compact".into())
    })
}

fn fork_form(name: SessionName) -> Dialog {
    let fields = [
        FormField::new("Name").placeholder("an unused one"),
        FormField::new("Turns").placeholder("how many it keeps; all if empty"),
    ];
    Dialog::form(format!("Fork {name}"), fields, move |[new_name, turns]| {
        let turn = parse_optional(&turns).map_err(|_| Error::usage("give a number of turns"))?;
        let fork = ForkAgent {
            name: name.clone(),
            new: parse_optional(&new_name)?,
            turn,
            choices: Choices::default(),
        };
        Ok(ChatEffect::run(|client| {
            let forked = client.call(fork)?;
            Ok(ChatJobOutcome::GoTo(Destination::Agent(forked.name)))
        }))
    })
}

fn title_form(named: &NamedAgent) -> Dialog {
    let name = named.name.clone();
    let field = FormField::new("Title")
        .text(named.agent.title.as_str())
        .placeholder("in any script");
    Dialog::form(name.to_string(), [field], move |[title]| {
        let choices = Choices {
            title: Some(title.parse()?),
            ..Choices::default()
        };
        Ok(change_agent(&name, choices))
    })
}

fn role_form(named: &NamedAgent) -> Dialog {
    let name = named.name.clone();
    let field = FormField::new("Role")
        .text(named.agent.role.as_str())
        .placeholder("what it is for");
    Dialog::form(name.to_string(), [field], move |[role]| {
        let choices = Choices {
            role: Some(role.parse()?),
            ..Choices::default()
        };
        Ok(change_agent(&name, choices))
    })
}

fn face_menu(name: SessionName) -> Dialog {
    let faces = (1..).map_while(|number| Face::try_from(number).ok());
    let items = faces.map(|face| MenuItem {
        label: vec![format::badge(face, &name)],
        value: face,
    });
    Dialog::pick_one("Face", items.collect(), move |face| {
        let choices = Choices {
            face: Some(face),
            ..Choices::default()
        };
        Ok(change_agent(&name, choices))
    })
}

fn join_menu(name: SessionName, snapshot: &ChatSnapshot) -> Dialog {
    let mut items = Vec::new();
    for (channel, overview) in &snapshot.channels {
        if overview.channel.member_of_session(&name).is_none() {
            items.push(MenuItem {
                label: vec![span(format!("#{channel}"), PLAIN)],
                value: channel.clone(),
            });
        }
    }
    Dialog::pick_one(format!("Add {name} to"), items, move |channel| {
        Ok(channel::add_members(channel, vec![name.clone()]))
    })
}

fn rename_form(named: &NamedAgent) -> Dialog {
    let name = named.name.clone();
    let field = FormField::new("Name").text(named.name.as_str());
    Dialog::form("Rename", [field], move |[new_name]| {
        let rename = RenameAgent {
            name: name.clone(),
            new: new_name.trim().parse()?,
        };
        Ok(ChatEffect::run(|client| {
            let renamed = client.call(rename)?;
            Ok(ChatJobOutcome::GoTo(Destination::Agent(renamed.name)))
        }))
    })
}

fn move_form(named: &NamedAgent) -> Dialog {
    let name = named.name.clone();
    let current = format::folder(&named.dir);
    let field = FormField::new("Folder").text(&current);
    Dialog::form(
        "Move, and begin a new conversation",
        [field],
        move |[dir]| {
            let name = name.clone();
            Ok(run_and_report(move |client| {
                client.call(RestartAgent {
                    name: name.clone(),
                    dir: Some(parse_path(&dir)),
                })?;
                Ok(format!("Moved {name}"))
            }))
        },
    )
}

fn export_form(name: SessionName) -> Dialog {
    let suggestion = format!("{name}.md");
    let field = FormField::new("File").text(&suggestion);
    Dialog::form("Export as markdown", [field], move |[file]| {
        let name = name.clone();
        Ok(run_and_report(move |client| {
            export(client, name, &parse_path(&file))
        }))
    })
}

fn export(client: &Client, name: SessionName, path: &Path) -> Result<String> {
    let history = client.call(OpenHistory {
        name,
        conversation: None,
    })?;
    let write_error = |cause| Error::failed(format!("cannot write {}: {cause}", path.display()));
    let mut file = File::create_new(path).map_err(write_error)?;
    turns::export(&history, |text| {
        writeln!(file, "{text}").map_err(write_error)
    })?;
    Ok(format!("Wrote {}", path.display()))
}
