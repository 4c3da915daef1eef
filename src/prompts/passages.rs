//! The passages that several prompts share.

use crate::protocol::text::whole_words;
use crate::protocol::{Channel, Handle, Member};

const MAX_MEMBERS: usize = 30;
const MAX_ROLE_CHARS: usize = 80;

/// The warning for an agent that is asked again after its turn was cut off.
pub const CUT_OFF: &str = "An earlier try at this was cut off, and some of its work may be done \
                           already. Check before you repeat anything that has side effects.";

pub(super) const SUPERVISOR_DUTIES: &str = "You supervise: you are told of every message, and get a check-in \
    when a member that was woken stays silent. Keep the work moving: ask that member what blocks \
    it, hand its work to another, or call @human. When all is well, say nothing.";

/// Explains the task board. `how_to_add` names the command or the tool that adds a task.
pub(super) fn board_guide(channel: &Channel, member: &Member, how_to_add: &str) -> String {
    let mut guide = "Real work goes on the task board. desk hands each task to an idle member at once, and \
                     wakes you when all of yours are finished, so say what you have added, and neither poll nor mention its workers."
        .to_owned();
    if channel
        .lead()
        .is_none_or(|lead| lead.handle == member.handle)
    {
        guide += " Split a goal only into parts that are independent, or order them with `after`; \
                  a small job is best done whole. A worker sees only its own brief, so make that stand on its own. \
                  `paths` confine no task; those whose `paths` overlap only take turns.";
    }
    format!("{guide} To add a task, {how_to_add}")
}

/// A line for the channel's goal and a line for the member's role, where those are set.
pub(super) fn goal_and_role(channel: &Channel, member: &Member) -> Vec<String> {
    let mut lines = Vec::new();
    if !channel.goal.is_empty() {
        lines.push(format!("Goal: {}", channel.goal));
    }
    if let Some(role) = &member.role
        && !role.is_empty()
    {
        lines.push(format!("Your role here: {role}"));
    }
    lines
}

/// Lists the members, and only the first few of many. The reader's own role is said elsewhere.
pub(super) fn roster(channel: &Channel, reader: &Handle) -> String {
    let members = &channel.members;
    let mut names = Vec::new();
    for member in members.iter().take(MAX_MEMBERS) {
        let handle = &member.handle;
        let mut facts = Vec::new();
        if channel.lead() == Some(member) {
            facts.push("the lead".into());
        }
        if let Some(role) = &member.role
            && !role.is_empty()
            && handle != reader
        {
            facts.push(whole_words(role.as_str(), MAX_ROLE_CHARS));
        }
        if facts.is_empty() {
            names.push(format!("@{handle}"));
        } else {
            names.push(format!("@{handle} ({})", facts.join(": ")));
        }
    }
    if members.len() > MAX_MEMBERS {
        names.push(format!("and {} more", members.len() - MAX_MEMBERS));
    }
    names.join(", ")
}

/// Appends a paragraph with a title, unless its text is empty.
pub(super) fn push_section(prompt: &mut String, title: &str, text: &str) {
    if !text.is_empty() {
        *prompt += &format!("\n\n{title}\n{}", text.trim_end());
    }
}

/// Appends a paragraph, unless it is empty.
pub(super) fn push_paragraph(prompt: &mut String, text: &str) {
    if !text.is_empty() {
        prompt.truncate(prompt.trim_end().len());
        *prompt += &format!("\n\n{text}");
    }
}
