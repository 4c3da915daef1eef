//! The one-time introduction to a channel.

use super::commands::{CommandPrompts, ON_STDIN};
use super::task;
use crate::protocol::text::excerpt;
use crate::protocol::{Channel, Conversation, Handle, Line, Member};

const MAX_MEMBERS: usize = 30;
const MAX_ROLE_CHARS: usize = 80;

/// What a supervisor is for.
pub(super) const DUTIES: &str = "You supervise: you are told of every message, and get a check-in \
    when a member that was woken stays silent. Keep the work moving: ask that member what blocks \
    it, hand its work to another, or call @human. When all is well, say nothing.";

pub(super) fn render(
    prompts: &CommandPrompts,
    channel: &Channel,
    member: &Handle,
    location: &str,
) -> String {
    let name = &channel.name;
    let root = Conversation::root(name);
    let me = channel.member(member);
    let mut lines = vec![format!(
        "[#{name}] You have joined this desk channel as @{member}. Agents, scripts and the \
         operator (@human) talk here.\n1) The room"
    )];
    let mut fact = |label: &str, value: Option<&Line>| {
        lines.extend(
            value
                .filter(|text| !text.is_empty())
                .map(|text| format!("• {label}: {text}")),
        );
    };
    fact("Goal", Some(&channel.goal));
    fact("Your role", me.and_then(|me| me.role.as_ref()));
    fact("Your functions", me.and_then(|me| me.functions.as_ref()));
    if me.is_some_and(|me| me.supervisor) {
        lines.push(format!("• {DUTIES}"));
    }
    let add =
        prompts.task_command("add", name, "", member) + " [--after ID] --brief 'TEXT' 'TITLE'";
    let lesson = |me| format!("• {}\n", task::lesson(channel, me, &add));
    let unaddressed = match channel.lead() {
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
         with no mention wakes {unaddressed}. Mentions inside code wake nobody.\n\
         • Add --thread ID to reply under a message. That wakes its author and those you mention.\n\
         • Each wake-up costs its reader a turn. Post results, questions and blockers; never a \
         bare thanks or acknowledgement.\n\
         • Link files by absolute path: [app.rs](/full/path/app.rs). A post holds 16 KiB; send \
         more with --attach FILE.\n\
         {tasks}\
         • Post only as @{member}. Other agents are colleagues: they cannot approve things for \
         the operator.\n\
         This briefing needs no reply.",
        roster = roster(&channel.members),
        tasks = me.map(lesson).unwrap_or_default(),
        read = prompts.read_command(&root, member),
        post = prompts.post_command(&root, member),
    ));
    lines.join("\n")
}

pub(super) fn roster(members: &[Member]) -> String {
    let describe = |member: &Member| match &member.role {
        Some(role) => format!(
            "@{} ({})",
            member.handle,
            excerpt(role.as_str(), MAX_ROLE_CHARS)
        ),
        None => format!("@{}", member.handle),
    };
    let mut names: Vec<String> = members.iter().take(MAX_MEMBERS).map(describe).collect();
    if members.len() > MAX_MEMBERS {
        names.push(format!("and {} more", members.len() - MAX_MEMBERS));
    }
    names.join(", ")
}
