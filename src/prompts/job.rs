//! What a headless agent is told with each message that it is to answer.

use super::commands::CommandPrompts;
use super::passages::{
    CUT_OFF, SUPERVISOR_DUTIES, board_guide, goal_and_role, push_paragraph, push_section, roster,
};
use super::tags::{LinkedFile, quote_files, quote_messages};
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::message::mention;
use crate::protocol::{Channel, Entry, Member, Routing};

/// The advice for an agent whose program starts no MCP server.
pub const NO_TOOLS: &str = "You have no desk tools here. Run the desk command in their place: \
    desk tasks add --brief 'TEXT' 'TITLE', desk tasks show ID --diff, desk channels read CHANNEL.";

/// A message to answer, with what its reader has not seen yet.
#[derive(Clone, Debug)]
pub struct JobBrief<'a> {
    pub channel: &'a Channel,
    pub member: &'a Member,
    /// How many unseen messages did not fit in `earlier` and `later`.
    pub left_out: u64,
    /// The message that starts the thread, if the question is in a thread.
    pub parent: Option<Entry>,
    /// The unseen messages that were posted before the question.
    pub earlier: Vec<Entry>,
    /// The message that the agent is to answer.
    pub question: &'a Entry,
    /// The question's author is a headless agent, which an answer alone does not wake.
    pub asker_needs_mention: bool,
    /// The unseen messages that were posted after the question.
    pub later: Vec<Entry>,
    pub linked_files: Vec<LinkedFile>,
    /// An earlier try at this job was cut off.
    pub is_retry: bool,
}

/// The message comes first, then what bears on it, and last how to answer.
pub(super) fn render(prompts: &CommandPrompts, brief: &JobBrief<'_>) -> String {
    let mut prompt = format!(
        "[#{}] You are @{} in this channel.",
        brief.channel.name, brief.member.handle
    );
    let sections = [
        ("Answer this:", std::slice::from_ref(brief.question)),
        (
            "These came after it, and may change what is wanted:",
            brief.later.as_slice(),
        ),
        ("The thread is under this message:", brief.parent.as_slice()),
        (
            "Before it, since you last looked:",
            brief.earlier.as_slice(),
        ),
    ];
    for (title, entries) in sections {
        push_section(&mut prompt, title, &quote_messages(entries));
    }
    if brief.left_out > 0 {
        let count = brief.left_out;
        prompt += &format!("\n{count} more messages are not shown; the desk read tool has them.");
    }
    let files = quote_files(&brief.linked_files);
    push_section(&mut prompt, "The files that these messages link:", &files);
    if brief.is_retry {
        push_paragraph(&mut prompt, CUT_OFF);
    }

    push_paragraph(
        &mut prompt,
        &surroundings(prompts, brief.channel, brief.member),
    );
    push_paragraph(&mut prompt, &instructions(brief));
    prompt
}

/// Tells the agent who else is there, and how work gets done.
fn surroundings(prompts: &CommandPrompts, channel: &Channel, member: &Member) -> String {
    let mut lines = goal_and_role(channel, member);
    lines.push(format!("Members: {}", roster(channel, &member.handle)));
    if member.supervisor {
        lines.push(SUPERVISOR_DUTIES.into());
    }
    lines.extend(member.functions.iter().map(ToString::to_string));
    let how_to_add = format!(
        "call the desk tool task_add, or run: {}",
        prompts.add_command(&channel.name, &member.handle)
    );
    lines.push(board_guide(channel, member, &how_to_add));
    lines.join("\n")
}

/// Tells the agent how to answer.
fn instructions(brief: &JobBrief<'_>) -> String {
    let mut text = who_asked(brief);
    text += &format!(
        " Your last words in this turn are posted as your answer, so do not post them yourself. If \
         you have nothing to add, answer only {NO_REPLY}, and nothing is posted. A mention hands work \
         to that member, so use one only when you need something from them; @human calls the \
         operator. Link files by absolute path."
    );
    if let Some(limits) = relay_limits(brief.channel) {
        text += &format!(" Relays wait for the operator after {limits}.");
    }
    text
}

/// Says who asked, and how to report back to them.
fn who_asked(brief: &JobBrief<'_>) -> String {
    let question = &brief.question.message;
    if question.author.is_desk() {
        return "This is a check-in from desk. To reach a member, mention it.".into();
    }

    let is_only_supervising = brief.member.supervisor
        && brief.channel.lead() != Some(brief.member)
        && !mention::names(&question.body, &brief.member.handle);
    if is_only_supervising {
        return "The message to answer is not addressed to you, so leave its work to others."
            .into();
    }

    let name = question.author.as_word();
    if brief.asker_needs_mention {
        format!(
            "@{name} asked, and hears nothing unless you mention it: to report back, mention @{name}."
        )
    } else {
        format!(
            "@{name} asked, and will see your answer. To report back to anyone else, mention them."
        )
    }
}

/// Describes a channel's limits on relays, as in "3 hops or 8 answers".
fn relay_limits(channel: &Channel) -> Option<String> {
    if channel.routing != Routing::Lead {
        return None;
    }
    match (channel.limits.max_hops, channel.limits.max_answers) {
        (0, 0) => None,
        (hops, 0) => Some(format!("{hops} hops")),
        (0, answers) => Some(format!("{answers} answers")),
        (hops, answers) => Some(format!("{hops} hops or {answers} answers")),
    }
}
