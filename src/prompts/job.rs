//! What a headless agent is told with each message that it is to answer.

use super::passages::{
    CUT_OFF, SUPERVISOR_DUTIES, board_guide, goal_and_role, push_section, roster,
};
use super::tags::{escape, quote_messages};
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::message::mention;
use crate::protocol::{Channel, Entry, Member, Routing};

/// The advice for an agent whose program starts no MCP server.
pub const NO_TOOLS: &str = "You have no desk tools here. Run the desk command in their place: \
    desk tasks add --brief 'TEXT' 'TITLE', desk tasks show ID --diff, desk channels read CHANNEL.";

/// A file that one of a prompt's messages links.
#[derive(Clone, Debug)]
pub struct LinkedFile {
    pub name: String,
    pub location: String,
    /// The file's whole content, if it is text and fits in the prompt.
    pub text: Option<String>,
}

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

pub(super) fn render(brief: &JobBrief<'_>) -> String {
    let mut prompt = introduction(brief.channel, brief.member);
    prompt += &instructions(brief);

    if !brief.linked_files.is_empty() {
        prompt += "\n\nThe files that the messages below link:";
        prompt.extend(brief.linked_files.iter().map(quote_file));
    }

    let sections = [
        ("The thread is under this message:", brief.parent.as_slice()),
        ("Since you last looked:", brief.earlier.as_slice()),
        ("Answer this:", std::slice::from_ref(brief.question)),
        (
            "These came after it, and may change what is wanted:",
            brief.later.as_slice(),
        ),
    ];
    for (title, entries) in sections {
        push_section(&mut prompt, title, &quote_messages(entries));
    }
    prompt
}

/// Tells the agent where it is, and who else is there.
fn introduction(channel: &Channel, member: &Member) -> String {
    let mut lines = vec![format!(
        "[#{}] You are @{} in this channel.",
        channel.name, member.handle
    )];
    lines.extend(goal_and_role(channel, member));
    lines.push(format!("Members: {}", roster(&channel.members)));
    if let Some(lead) = channel.lead() {
        lines.push(format!("Lead: @{}", lead.handle));
    }
    if member.supervisor {
        lines.push(SUPERVISOR_DUTIES.into());
    }
    lines.join("\n") + "\n"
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

    text += "\n";
    text += &board_guide(brief.channel, brief.member, "the desk tool task_add");
    if brief.left_out > 0 {
        let count = brief.left_out;
        text += &format!("\n{count} more messages are not shown; the desk read tool has them.");
    }
    if brief.is_retry {
        text += &format!("\n{CUT_OFF}");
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
        return "The last message below is not addressed to you, so leave its work to others."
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

fn quote_file(file: &LinkedFile) -> String {
    let path = serde_json::json!(file.location);
    let Some(text) = &file.text else {
        return format!("\n<attachment path={path}/>");
    };
    let text = escape(text.trim_end());
    format!("\n<attachment path={path}>\n{text}\n</attachment>")
}
