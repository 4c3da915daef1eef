use std::fs::File;
use std::io::Write;
use std::path::Path;

use super::channel;
use super::settings::{self, set};
use super::steps::{path, run, run_if_sure, unless_blank};
use crate::client::Client;
use crate::markup::turns;
use crate::ops::{
    AddToTeam, Choices, CreateAgent, DeleteAgent, ForkAgent, ListProviders, OpenHistory,
    RenameAgent, RestartAgent, SoleChannels, StopAgent,
};
use crate::protocol::agent::Face;
use crate::protocol::{ChannelName, NamedAgent, SessionName};
use crate::tui::command::{AgentAction, TerminalRequest};
use crate::tui::destination::Destination;
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, PLAIN, span};
use crate::{Error, Result};

/// Creates an agent, which joins `channel` if one is given.
pub fn create(client: &Client, channel: Option<ChannelName>) -> DialogStep {
    let providers = client.call(ListProviders).ok();
    let offers = providers.iter().flat_map(|providers| &providers.offers);
    let installed = offers
        .map(|offer| offer.id.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    let provider = providers
        .and_then(|providers| providers.default)
        .map(|name| name.to_string())
        .unwrap_or_default();
    let here = style::folder(&std::env::current_dir().unwrap_or_default());
    let fields = [
        ("Name", "", "an unused one"),
        ("Role", "", "what it is for"),
        ("Provider", &provider, &installed),
        ("Folder", &here, ""),
    ];
    DialogStep::Show(Dialog::form(
        "New agent",
        fields,
        move |[name, role, provider, dir]| {
            let choices = Choices {
                provider: unless_blank(&provider)?,
                role: unless_blank(&role)?,
                ..Choices::default()
            };
            let name = unless_blank(&name)?;
            let channel = channel.clone();
            Ok(DialogStep::Run(Box::new(move |client| {
                let name = client
                    .call(CreateAgent {
                        name,
                        dir: path(&dir),
                        choices,
                    })?
                    .name;
                match channel {
                    Some(channel) => client
                        .call(AddToTeam {
                            channel,
                            agents: vec![name],
                        })
                        .map(|_| Done::Quietly),
                    None => Ok(Done::GoTo(Destination::Agent(name))),
                }
            })))
        },
    ))
}

fn export(client: &Client, name: &SessionName, to: &Path) -> Result<String> {
    let history = client.call(OpenHistory {
        name: name.clone(),
        conversation: None,
    })?;
    let failed = |cause| Error::failed(format!("cannot write {}: {cause}", to.display()));
    let mut file = File::create_new(to).map_err(failed)?;
    turns::export(&history, |text| writeln!(file, "{text}").map_err(failed))?;
    Ok(format!("Wrote {}", to.display()))
}

fn fork(name: SessionName) -> Dialog {
    let fields = [
        ("Name", "", "an unused one"),
        ("Turns", "", "how many it keeps; all if empty"),
    ];
    Dialog::form(format!("Fork {name}"), fields, move |[new, turns]| {
        let turn = unless_blank(&turns).map_err(|_| Error::usage("give a number of turns"))?;
        let fork = ForkAgent {
            name: name.clone(),
            new: unless_blank(&new)?,
            turn,
            choices: Choices::default(),
        };
        Ok(DialogStep::Run(Box::new(|client| {
            Ok(Done::GoTo(Destination::Agent(client.call(fork)?.name)))
        })))
    })
}

impl AgentAction {
    pub(super) fn begin(
        self,
        named: NamedAgent,
        client: &Client,
        snapshot: &ChatSnapshot,
    ) -> Result<DialogStep> {
        let name = named.name.clone();
        let dialog = match self {
            Self::Stop => {
                let news = move |was_busy| {
                    format!(
                        "{name} {}",
                        if was_busy {
                            "has ended its turn"
                        } else {
                            "was idle"
                        }
                    )
                };
                return Ok(run(move |client| {
                    client
                        .call(StopAgent {
                            name: named.name,
                            waits: true,
                        })
                        .map(news)
                }));
            }
            Self::Settings => settings::menu(named, client)?,
            Self::Compact => Dialog::confirm(
                "Compact",
                format!("Have {name} shorten its own context?"),
                move || DialogStep::Ask(named.clone().into(), "/compact".into()),
            ),
            Self::Fork => fork(name),
            Self::Title => Dialog::form(
                name.to_string(),
                [("Title", named.agent.title.as_str(), "in any script")],
                move |[title]| {
                    Ok(set(
                        &name,
                        Choices {
                            title: Some(title.parse()?),
                            ..Choices::default()
                        },
                    ))
                },
            ),
            Self::Restart => {
                return Ok(run_if_sure(
                    "Restart",
                    format!("Begin a new conversation with {name}? The old transcript stays."),
                    move |client| {
                        client
                            .call(RestartAgent {
                                name: name.clone(),
                                dir: None,
                            })
                            .map(|_| format!("Restarted {name}"))
                    },
                ));
            }
            Self::Delete => {
                let doomed = client.call(SoleChannels(name.clone()))?;
                let also: String = doomed
                    .iter()
                    .map(|channel| format!("\n#{channel} has no other agent, and goes too."))
                    .collect();
                return Ok(run_if_sure(
                    "Delete the agent",
                    format!("Delete {name}? Its transcripts stay.{also}"),
                    move |client| {
                        client
                            .call(DeleteAgent {
                                name: name.clone(),
                                doomed: doomed.clone(),
                            })
                            .map(|_| format!("Deleted {name}"))
                    },
                ));
            }
            Self::CopyFolder => {
                return Ok(DialogStep::Terminal(TerminalRequest::Copy(
                    named.dir.display().to_string(),
                )));
            }
            Self::Join => {
                let outside = snapshot
                    .channels
                    .iter()
                    .filter(|(_, overview)| overview.channel.member_of_session(&name).is_none());
                let options = outside.map(|(channel, _)| {
                    (vec![span(format!("#{channel}"), PLAIN)], channel.clone())
                });
                Dialog::one_of(
                    format!("Add {name} to"),
                    options.collect(),
                    move |channel| Ok(channel::add(channel, vec![name.clone()])),
                )
            }
            Self::Rename => Dialog::form(
                "Rename",
                [("Name", named.name.as_str(), "")],
                move |[new]| {
                    let old = name.clone();
                    let new = new.trim().parse()?;
                    Ok(DialogStep::Run(Box::new(move |client| {
                        Ok(Done::GoTo(Destination::Agent(
                            client.call(RenameAgent { name: old, new })?.name,
                        )))
                    })))
                },
            ),
            Self::Role => Dialog::form(
                name.to_string(),
                [("Role", named.agent.role.as_str(), "what it is for")],
                move |[role]| {
                    Ok(set(
                        &name,
                        Choices {
                            role: Some(role.parse()?),
                            ..Choices::default()
                        },
                    ))
                },
            ),
            Self::Face => {
                let faces = (1..).map_while(|number| Face::try_from(number).ok());
                let options = faces
                    .map(|face| (vec![style::badge(face, &name)], face))
                    .collect();
                Dialog::one_of("Face", options, move |face| {
                    Ok(set(
                        &name,
                        Choices {
                            face: Some(face),
                            ..Choices::default()
                        },
                    ))
                })
            }
            Self::Move => Dialog::form(
                "Move, and begin a new conversation",
                [("Folder", &style::folder(&named.dir), "")],
                move |[dir]| {
                    let name = name.clone();
                    Ok(run(move |client| {
                        client
                            .call(RestartAgent {
                                name: name.clone(),
                                dir: Some(path(&dir)),
                            })
                            .map(|_| format!("Moved {name}"))
                    }))
                },
            ),
            Self::Export => Dialog::form(
                "Export as markdown",
                [("File", &format!("{name}.md"), "")],
                move |[file]| {
                    let name = name.clone();
                    Ok(run(move |client| export(client, &name, &path(&file))))
                },
            ),
        };
        Ok(DialogStep::Show(dialog))
    }
}
