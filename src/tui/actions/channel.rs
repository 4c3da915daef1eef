use super::steps::{run, run_if_sure, session_option};
use crate::ops::channel::{members, teams};
use crate::protocol::{Channel, ChannelName, Handle, Line, Member, Routing, SessionName};
use crate::tui::command::{ChannelAction, MemberAction};
use crate::tui::dialog::{Dialog, Done, Next};
use crate::tui::panes::Destination;
use crate::tui::snapshot::Snapshot;

pub fn create(snapshot: &Snapshot) -> Next {
    let options: Vec<_> = snapshot.sessions.iter().map(session_option).collect();
    let fields = [("Name", "", "lowercase, such as ops"), ("Goal", "", "what it is for")];
    Next::Show(Dialog::form("New channel", fields, move |[name, goal]| {
        let (name, goal): (ChannelName, Line) = (name.trim().parse()?, goal.parse()?);
        let create = move |agents: Vec<SessionName>| {
            let (name, goal) = (name.clone(), goal.clone());
            Ok(Next::Run(Box::new(move |client| {
                match agents.is_empty() {
                    true => client.disk().create_channel(&name, &goal, Routing::Everyone)?,
                    false => drop(teams::create(client.disk(), &name, &goal, &agents)?),
                }
                Ok(Done::GoTo(Destination::Channel(name)))
            })))
        };
        if options.is_empty() {
            return create(Vec::new());
        }
        Ok(Next::Show(Dialog::some_of("Who is in it? The first leads", options.clone(), create)))
    }))
}

pub fn add(channel: ChannelName, sessions: Vec<SessionName>) -> Next {
    run(move |client| {
        let added: Vec<Handle> = teams::add(client.disk(), &channel, &sessions)?
            .into_iter()
            .map(|added| added.member.handle)
            .collect();
        Ok(format!("Added {} to #{channel}", Handle::list(&added)))
    })
}

impl ChannelAction {
    pub(super) fn begin(self, channel: &Channel, snapshot: &Snapshot) -> Next {
        let name = channel.name.clone();
        match self {
            Self::AddMembers => {
                let outside = snapshot
                    .sessions
                    .iter()
                    .filter(|session| channel.member_of_session(&session.name).is_none());
                let options: Vec<_> = outside.map(session_option).collect();
                if options.is_empty() {
                    return Next::Show(Dialog::text(
                        "Add members",
                        "There is nobody left to add. Press n to create an agent.".into(),
                    ));
                }
                Next::Show(Dialog::some_of(format!("Add to #{name}"), options, move |sessions| {
                    match sessions.is_empty() {
                        true => Err(crate::Error::usage("tick someone with Space")),
                        false => Ok(add(name.clone(), sessions)),
                    }
                }))
            }
            Self::Goal => Next::Show(Dialog::form(
                format!("#{name}"),
                [("Goal", channel.goal.as_str(), "")],
                move |[goal]| {
                    let (name, goal) = (name.clone(), goal.parse()?);
                    Ok(run(move |client| {
                        client.disk().set_goal(&name, &goal).map(|()| "Set the goal".into())
                    }))
                },
            )),
            Self::Destroy => run_if_sure(
                "Delete the channel",
                format!("Delete #{name}, with all its messages and files?"),
                move |client| {
                    client.disk().destroy_channel(&name).map(|()| format!("Deleted #{name}"))
                },
            ),
        }
    }
}

impl MemberAction {
    pub(super) fn begin(self, channel: ChannelName, Member { handle, muted, .. }: Member) -> Next {
        match self {
            Self::Mute => run(move |client| {
                members::set_muted(client.disk(), &channel, std::slice::from_ref(&handle), !muted)?;
                Ok(format!("{} @{handle}", if muted { "Unmuted" } else { "Muted" }))
            }),
            Self::Lead => run(move |client| {
                members::lead(client.disk(), &channel, &handle)?;
                Ok(match crate::store::Store::channel(client.disk(), &channel)?.routing {
                    Routing::Lead => format!("@{handle} leads #{channel}"),
                    Routing::Everyone => format!(
                        "@{handle} comes first; to route to a lead: desk channels set {channel} --routing lead"
                    ),
                })
            }),
            Self::Remove => {
                run_if_sure("Remove", format!("Remove @{handle} from #{channel}?"), move |client| {
                    members::remove(client.disk(), &channel, std::slice::from_ref(&handle))
                        .map(|_| format!("Removed @{handle}"))
                })
            }
        }
    }
}
