//! The actions on a channel and on its members.

use super::steps::{confirm_and_run, run_and_report};
use crate::Error;
use crate::ops::{
    AddAgents, CreateChannel, CreateChannelWithLead, DestroyChannel, Release, ReleaseHolds,
    RemoveMembers, SetChannel, SetLead, SetMembers,
};
use crate::protocol::{Channel, ChannelName, Handle, Line, Member, Routing, Session, SessionName};
use crate::tui::command::{ChannelAction, MemberAction};
use crate::tui::destination::Destination;
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog, FormField, MenuItem};
use crate::tui::format;
use crate::tui::lines::span;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{BOLD, DIM};

impl ChannelAction {
    pub(super) fn begin(self, channel: &Channel, snapshot: &ChatSnapshot) -> ChatEffect {
        match self {
            Self::AddMembers => ChatEffect::Show(add_members_dialog(channel, snapshot)),
            Self::Continue => continue_held_round(channel.name.clone()),
            Self::Title => ChatEffect::Show(title_form(channel)),
            Self::Goal => ChatEffect::Show(goal_form(channel)),
            Self::Destroy => confirm_destroy(channel.name.clone()),
        }
    }
}

impl MemberAction {
    pub(super) fn begin(self, channel: ChannelName, member: Member) -> ChatEffect {
        match self {
            Self::Mute => toggle_mute(channel, member),
            Self::Lead => make_lead(channel, member.handle),
            Self::Remove => confirm_remove(channel, member.handle),
        }
    }
}

/// Asks for a name and a goal, and then for the members if there are any sessions.
pub fn create(snapshot: &ChatSnapshot) -> ChatEffect {
    let sessions: Vec<_> = snapshot.sessions.iter().map(session_item).collect();
    let fields = [
        FormField::new("Name").placeholder("lowercase, such as ops"),
        FormField::new("Goal").placeholder("what it is for"),
    ];
    let form = Dialog::form("New channel", fields, move |[name, goal]| {
        let name: ChannelName = name.trim().parse()?;
        let goal: Line = goal.parse()?;
        if sessions.is_empty() {
            return Ok(create_with(name, goal, Vec::new()));
        }

        let title = "Who is in it? The first leads";
        let menu = Dialog::pick_many(title, sessions.clone(), move |agents| {
            Ok(create_with(name.clone(), goal.clone(), agents))
        });
        Ok(ChatEffect::Show(menu))
    });
    ChatEffect::Show(form)
}

fn create_with(name: ChannelName, goal: Line, agents: Vec<SessionName>) -> ChatEffect {
    ChatEffect::run(move |client| {
        let channel = name.clone();
        if agents.is_empty() {
            client.call(CreateChannel {
                channel,
                goal,
                routing: Routing::Everyone,
            })?;
        } else {
            client.call(CreateChannelWithLead {
                channel,
                goal,
                agents,
            })?;
        }
        Ok(ChatJobOutcome::GoTo(Destination::Channel(name)))
    })
}

fn session_item(session: &Session) -> MenuItem<SessionName> {
    let name = match session.clone().into_agent() {
        Some(named) => format::badge(named.agent.face, &named.name),
        None => span(format!("◇ {}", session.name), BOLD),
    };
    let description = format!("  {} · {}", session.kind, format::folder(&session.dir));
    MenuItem {
        label: vec![name, span(description, DIM)],
        value: session.name.clone(),
    }
}

fn add_members_dialog(channel: &Channel, snapshot: &ChatSnapshot) -> Dialog {
    let candidates: Vec<_> = snapshot
        .sessions
        .iter()
        .filter(|session| channel.member_of_session(&session.name).is_none())
        .map(session_item)
        .collect();
    if candidates.is_empty() {
        let text = "There is nobody left to add. Press n to create an agent.";
        return Dialog::notice("Add members", text.into());
    }

    let name = channel.name.clone();
    Dialog::pick_many(format!("Add to #{name}"), candidates, move |sessions| {
        if sessions.is_empty() {
            return Err(Error::usage("tick someone with Space"));
        }
        Ok(add_members(name.clone(), sessions))
    })
}

pub fn add_members(channel: ChannelName, sessions: Vec<SessionName>) -> ChatEffect {
    run_and_report(move |client| {
        let added = client.call(AddAgents {
            channel: channel.clone(),
            agents: sessions,
        })?;
        let handles: Vec<Handle> = added.into_iter().map(|added| added.member.handle).collect();
        Ok(format!("Added {} to #{channel}", Handle::list(&handles)))
    })
}

fn continue_held_round(name: ChannelName) -> ChatEffect {
    ChatEffect::run(move |client| {
        let holds = client.call(ReleaseHolds {
            channel: name.clone(),
            verdict: Release::Continue,
        })?;
        let mut members: Vec<_> = holds
            .into_iter()
            .filter(|hold| !hold.is_passed_over)
            .map(|hold| hold.member)
            .collect();
        members.sort();
        members.dedup();
        if members.is_empty() {
            let warning = format!("No limit holds anyone in #{name}. For a budget, see the inbox");
            return Ok(ChatJobOutcome::Warn(warning));
        }

        // Only a server wakes the members that have been released.
        client.ensure_server(None)?;
        Ok(ChatJobOutcome::Report(format!(
            "Handed to {}",
            Handle::list(&members)
        )))
    })
}

fn title_form(channel: &Channel) -> Dialog {
    let name = channel.name.clone();
    let field = FormField::new("Title")
        .text(channel.title.as_str())
        .placeholder("in any script");
    Dialog::form(format!("#{name}"), [field], move |[title]| {
        let mut change = SetChannel::of(name.clone());
        change.title = Some(title.parse()?);
        Ok(change_channel(change, "Set the title"))
    })
}

fn goal_form(channel: &Channel) -> Dialog {
    let name = channel.name.clone();
    let field = FormField::new("Goal").text(channel.goal.as_str());
    Dialog::form(format!("#{name}"), [field], move |[goal]| {
        let mut change = SetChannel::of(name.clone());
        change.goal = Some(goal.parse()?);
        Ok(change_channel(change, "Set the goal"))
    })
}

fn change_channel(change: SetChannel, report: &'static str) -> ChatEffect {
    run_and_report(move |client| {
        client.call(change)?;
        Ok(report.into())
    })
}

fn confirm_destroy(name: ChannelName) -> ChatEffect {
    let question = format!("Delete #{name}, with all its messages, files and tasks?");
    confirm_and_run("Delete the channel", question, move |client| {
        client.call(DestroyChannel(name.clone()))?;
        Ok(format!("Deleted #{name}"))
    })
}

fn toggle_mute(channel: ChannelName, member: Member) -> ChatEffect {
    let handle = member.handle;
    let should_mute = !member.muted;
    run_and_report(move |client| {
        client.call(SetMembers::muting(
            channel,
            vec![handle.clone()],
            should_mute,
        ))?;
        let verb = if should_mute { "Muted" } else { "Unmuted" };
        Ok(format!("{verb} @{handle}"))
    })
}

fn make_lead(channel: ChannelName, handle: Handle) -> ChatEffect {
    run_and_report(move |client| {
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
    })
}

fn confirm_remove(channel: ChannelName, handle: Handle) -> ChatEffect {
    let question = format!("Remove @{handle} from #{channel}?");
    confirm_and_run("Remove", question, move |client| {
        client.call(RemoveMembers {
            channel,
            handles: vec![handle.clone()],
        })?;
        Ok(format!("Removed @{handle}"))
    })
}
