use super::steps::{run, run_if_sure, session_option};
use crate::ops::{
    AddToTeam, CreateChannel, CreateTeam, DestroyChannel, Release, ReleaseHolds, RemoveMembers,
    SetChannel, SetLead, SetMembers,
};
use crate::protocol::{Channel, ChannelName, Handle, Line, Member, Routing, SessionName};
use crate::tui::command::{ChannelAction, MemberAction};
use crate::tui::destination::Destination;
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::snapshot::ChatSnapshot;

pub fn create(snapshot: &ChatSnapshot) -> DialogStep {
    let options: Vec<_> = snapshot.sessions.iter().map(session_option).collect();
    let fields = [
        ("Name", "", "lowercase, such as ops"),
        ("Goal", "", "what it is for"),
    ];
    DialogStep::Show(Dialog::form("New channel", fields, move |[name, goal]| {
        let (name, goal): (ChannelName, Line) = (name.trim().parse()?, goal.parse()?);
        let create = move |agents: Vec<SessionName>| {
            let name = name.clone();
            let goal = goal.clone();
            Ok(DialogStep::Run(Box::new(move |client| {
                let channel = name.clone();
                if agents.is_empty() {
                    client.call(CreateChannel {
                        channel,
                        goal,
                        routing: Routing::Everyone,
                    })?;
                } else {
                    client.call(CreateTeam {
                        channel,
                        goal,
                        agents,
                    })?;
                }
                Ok(Done::GoTo(Destination::Channel(name)))
            })))
        };
        if options.is_empty() {
            return create(Vec::new());
        }
        Ok(DialogStep::Show(Dialog::some_of(
            "Who is in it? The first leads",
            options.clone(),
            create,
        )))
    }))
}

pub fn add(channel: ChannelName, sessions: Vec<SessionName>) -> DialogStep {
    run(move |client| {
        let added: Vec<Handle> = client
            .call(AddToTeam {
                channel: channel.clone(),
                agents: sessions,
            })?
            .into_iter()
            .map(|added| added.member.handle)
            .collect();
        Ok(format!("Added {} to #{channel}", Handle::list(&added)))
    })
}

/// Asks for one of a channel's lines of text.
fn edit(
    name: ChannelName,
    field: (&'static str, &str, &str),
    part: fn(&mut SetChannel) -> &mut Option<Line>,
) -> DialogStep {
    let label = field.0;
    DialogStep::Show(Dialog::form(format!("#{name}"), [field], move |[text]| {
        let mut set = SetChannel::of(name.clone());
        *part(&mut set) = Some(text.parse()?);
        Ok(run(move |client| {
            client
                .call(set)
                .map(|_| format!("Set the {}", label.to_lowercase()))
        }))
    }))
}

impl ChannelAction {
    pub(super) fn begin(self, channel: &Channel, snapshot: &ChatSnapshot) -> DialogStep {
        let name = channel.name.clone();
        match self {
            Self::AddMembers => {
                let outside = snapshot
                    .sessions
                    .iter()
                    .filter(|session| channel.member_of_session(&session.name).is_none());
                let options: Vec<_> = outside.map(session_option).collect();
                if options.is_empty() {
                    return DialogStep::Show(Dialog::text(
                        "Add members",
                        "There is nobody left to add. Press n to create an agent.".into(),
                    ));
                }
                DialogStep::Show(Dialog::some_of(
                    format!("Add to #{name}"),
                    options,
                    move |sessions| {
                        if sessions.is_empty() {
                            Err(crate::Error::usage("tick someone with Space"))
                        } else {
                            Ok(add(name.clone(), sessions))
                        }
                    },
                ))
            }
            Self::Continue => DialogStep::Run(Box::new(move |client| {
                let held = client.call(ReleaseHolds {
                    channel: name.clone(),
                    verdict: Release::Continue,
                })?;
                let mut members = Vec::from_iter(
                    held.into_iter()
                        .filter(|it| !it.is_passed_over)
                        .map(|it| it.member),
                );
                members.sort();
                members.dedup();
                if members.is_empty() {
                    return Ok(Done::Warn(format!(
                        "No limit holds anyone in #{name}. For a budget, see the inbox"
                    )));
                }
                client
                    .ensure_server(None)
                    .map(|()| Done::Say(format!("Handed to {}", Handle::list(&members))))
            })),
            Self::Title => edit(
                name,
                ("Title", channel.title.as_str(), "in any script"),
                |set| &mut set.title,
            ),
            Self::Goal => edit(name, ("Goal", channel.goal.as_str(), ""), |set| {
                &mut set.goal
            }),
            Self::Destroy => run_if_sure(
                "Delete the channel",
                format!("Delete #{name}, with all its messages, files and tasks?"),
                move |client| {
                    client
                        .call(DestroyChannel(name.clone()))
                        .map(|()| format!("Deleted #{name}"))
                },
            ),
        }
    }
}

impl MemberAction {
    pub(super) fn begin(
        self,
        channel: ChannelName,
        Member { handle, muted, .. }: Member,
    ) -> DialogStep {
        match self {
            Self::Mute => run(move |client| {
                client.call(SetMembers::muting(channel, vec![handle.clone()], !muted))?;
                Ok(format!(
                    "{} @{handle}",
                    if muted { "Unmuted" } else { "Muted" }
                ))
            }),
            Self::Lead => run(move |client| {
                let (_, routing) = client.call(SetLead {
                    channel: channel.clone(),
                    handle: handle.clone(),
                })?;
                Ok(match routing {
                    Routing::Lead => format!("@{handle} leads #{channel}"),
                    Routing::Everyone | Routing::Direct => format!(
                        "@{handle} comes first; to route to a lead: desk channels set {channel} --routing lead"
                    ),
                })
            }),
            Self::Remove => run_if_sure(
                "Remove",
                format!("Remove @{handle} from #{channel}?"),
                move |client| {
                    client
                        .call(RemoveMembers {
                            channel: channel.clone(),
                            handles: vec![handle.clone()],
                        })
                        .map(|_| format!("Removed @{handle}"))
                },
            ),
        }
    }
}
