//! The passages that several prompts share.

use crate::protocol::text::excerpt;
use crate::protocol::{Channel, Member};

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
    let mut guide = format!(
        "Real work goes on the task board: {how_to_add}. desk hands each task to an idle member, and wakes \
         you once all of yours are finished, so do not poll or mention anyone about them."
    );
    if channel.lead().is_none_or(|lead| lead == member) {
        guide += " Split a goal only into parts that are independent, or order them with `after`; \
                  a small job is best done whole. Give each a brief that stands on its own.";
    }
    guide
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

/// Lists the members with their roles, and only the first few of many.
pub(super) fn roster(members: &[Member]) -> String {
    let mut names = Vec::new();
    for member in members.iter().take(MAX_MEMBERS) {
        let handle = &member.handle;
        names.push(match &member.role {
            Some(role) => format!("@{handle} ({})", excerpt(role.as_str(), MAX_ROLE_CHARS)),
            None => format!("@{handle}"),
        });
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
