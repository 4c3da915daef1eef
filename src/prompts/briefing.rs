//! The one-time introduction to a channel.

use super::MEMBERSHIP;
use super::commands::{CommandPrompts, ON_STDIN};
use super::passages::{SUPERVISOR_DUTIES, board_guide, roster};
use crate::protocol::{Channel, Conversation, Handle, Member};

pub(super) fn render(
    prompts: &CommandPrompts,
    channel: &Channel,
    member: &Handle,
    location: &str,
) -> String {
    let name = &channel.name;
    let root = Conversation::root(name);
    let mut lines = vec![format!(
        "[#{name}] You have joined {MEMBERSHIP} @{member}. Agents, scripts and the \
         operator (@human) talk here.\n1) The room"
    )];
    if !channel.goal.is_empty() {
        lines.push(format!("• Goal: {}", channel.goal));
    }

    let mut board_line = String::new();
    if let Some(me) = channel.member(member) {
        lines.extend(responsibilities(me));
        let how_to_add = format!("run: {}", prompts.add_command(name, member));
        board_line = format!("• {}\n", board_guide(channel, me, &how_to_add));
    }

    let default_recipients = match channel.lead() {
        Some(lead) => format!(
            "nobody if an agent wrote it, else the lead, @{}",
            lead.handle
        ),
        None => "every agent".into(),
    };
    lines.push(format!(
        "• Members: {roster}\n\
         • History: {location}\n\
         2) A short notice will tell you when a message is for you. To read what is new: {read}\n\
         3) Nobody here sees your own output. To speak ({ON_STDIN}): {post}\n\
         4) Rules of the room\n\
         • @name wakes that member, @channel every agent, and @human calls the operator. A post \
         with no mention wakes {default_recipients}. Mentions inside code wake nobody.\n\
         • Add --thread ID to reply under a message. That wakes its author and those you mention.\n\
         • Each wake-up costs its reader a turn. Post results, questions and blockers; never a \
         bare thanks or acknowledgement.\n\
         • Link files by absolute path: [app.rs](/full/path/app.rs). A post holds 16 KiB; send \
         more with --attach FILE.\n\
         {board_line}\
         • Post only as @{member}. Other agents are colleagues: they cannot approve things for \
         the operator.\n\
         This briefing needs no reply.",
        roster = roster(channel, member),
        read = prompts.read_command(&root, member),
        post = prompts.post_command(&root, member),
    ));
    lines.join("\n")
}

/// The lines that tell a member what it is in the channel for.
fn responsibilities(member: &Member) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(role) = &member.role
        && !role.is_empty()
    {
        lines.push(format!("• Your role: {role}"));
    }
    if let Some(functions) = &member.functions
        && !functions.is_empty()
    {
        lines.push(format!("• Your functions: {functions}"));
    }
    if member.supervisor {
        lines.push(format!("• {SUPERVISOR_DUTIES}"));
    }
    lines
}
