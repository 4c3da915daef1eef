//! What a headless agent is told with each message that it is to answer.

use super::briefing::{DUTIES, roster};
use super::task;
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::message::mention;
use crate::protocol::{Channel, Entry, Limits, Member, Routing};

/// The warning for an agent that is asked again after its turn was cut off.
pub const CUT_OFF: &str = "An earlier try at this was cut off, and some of its work may be done \
                           already. Check before you repeat anything that has side effects.";

/// For an agent whose program starts no MCP server.
pub const NO_TOOLS: &str = "You have no desk tools here. Run the desk command in their place: \
    desk tasks add --brief 'TEXT' 'TITLE', desk tasks show ID --diff, desk channels read CHANNEL.";

/// A file that one of a prompt's messages links.
#[derive(Clone, Debug)]
pub struct Enclosure {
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
    /// How many unseen messages were too old to fit.
    pub left_out: u64,
    /// The message whose thread the question is in.
    pub parent: Option<Entry>,
    pub earlier: Vec<Entry>,
    pub question: &'a Entry,
    /// The question's author is a headless agent, which an answer alone does not wake.
    pub asker_needs_mention: bool,
    pub later: Vec<Entry>,
    pub enclosures: Vec<Enclosure>,
    /// An earlier try at this job was cut off.
    pub is_retry: bool,
}

/// Keeps text from opening or closing one of our tags.
pub(super) fn escape(text: &str) -> String {
    let starts = [
        "message",
        "/message",
        "attachment",
        "/attachment",
        "task",
        "/task",
    ];
    starts.iter().fold(text.into(), |text, tag| {
        text.replace(&format!("<{tag}"), &format!("&lt;{tag}"))
    })
}

fn enclose(Enclosure { location, text, .. }: &Enclosure) -> String {
    let path = serde_json::json!(location);
    match text {
        Some(text) => {
            format!(
                "\n<attachment path={path}>\n{}\n</attachment>",
                escape(text.trim_end())
            )
        }
        None => format!("\n<attachment path={path}/>"),
    }
}

/// Wraps a message in tags, so that no body can pass for another author's message.
pub(super) fn quote(
    Entry {
        message, thread, ..
    }: &Entry,
) -> String {
    let body = escape(&message.body);
    let thread = thread
        .as_ref()
        .map(|parent| format!(" thread=\"{parent}\""))
        .unwrap_or_default();
    format!(
        "<message from=\"{}\" id=\"{}\"{thread}>\n{body}\n</message>\n",
        message.author.as_word(),
        message.id
    )
}

/// Says who asked, and how to report back to them.
fn asker(
    JobBrief {
        question,
        asker_needs_mention,
        ..
    }: &JobBrief<'_>,
) -> String {
    let name = question.message.author.as_word();
    if question.message.author.is_desk() {
        "This is a check-in from desk. To reach a member, mention it.".into()
    } else if *asker_needs_mention {
        format!(
            "@{name} asked, and hears nothing unless you mention it: to report back, mention @{name}."
        )
    } else {
        format!(
            "@{name} asked, and will see your answer. To report back to anyone else, mention them."
        )
    }
}

pub(super) fn render(brief: &JobBrief<'_>) -> String {
    let JobBrief {
        channel,
        member,
        left_out,
        ..
    } = brief;
    let mut prompt = format!(
        "[#{}] You are @{} in this channel.\n",
        channel.name, member.handle
    );
    for (label, text) in [
        ("Goal", Some(&channel.goal)),
        ("Your role here", member.role.as_ref()),
    ] {
        prompt.extend(
            text.filter(|text| !text.is_empty())
                .map(|text| format!("{label}: {text}\n")),
        );
    }
    prompt += &format!("Members: {}\n", roster(&channel.members));
    prompt.extend(
        channel
            .lead()
            .map(|lead| format!("Lead: @{}\n", lead.handle)),
    );
    if member.supervisor {
        prompt += &format!("{DUTIES}\n");
    }
    let question = &brief.question.message;
    let is_copy = member.supervisor
        && !question.author.is_desk()
        && channel.lead() != Some(member)
        && !mention::names(&question.body, &member.handle);
    prompt += &if is_copy {
        "The last message below is not addressed to you, so leave its work to others.".into()
    } else {
        asker(brief)
    };
    prompt += &format!(
        " Your last words in this turn are posted as your answer, so do not post them yourself. If \
         you have nothing to add, answer only {NO_REPLY}, and nothing is posted. A mention hands work \
         to that member, so use one only when you need something from them; @human calls the \
         operator. Link files by absolute path."
    );
    let Limits {
        max_hops,
        max_answers,
        ..
    } = channel.limits;
    let limits = [(max_hops, "hops"), (max_answers, "answers")];
    let limits = limits
        .iter()
        .filter(|(limit, _)| *limit > 0 && channel.routing == Routing::Lead);
    let limits: Vec<String> = limits
        .map(|(limit, unit)| format!("{limit} {unit}"))
        .collect();
    if !limits.is_empty() {
        prompt += &format!(
            " Relays wait for the operator after {}.",
            limits.join(" or ")
        );
    }
    prompt += &format!(
        "\n{}",
        task::lesson(channel, member, "the desk tool task_add")
    );
    if *left_out > 0 {
        prompt +=
            &format!("\n{left_out} more messages are not shown; the desk read tool has them.");
    }
    if brief.is_retry {
        prompt += &format!("\n{CUT_OFF}");
    }
    if !brief.enclosures.is_empty() {
        prompt += "\n\nThe files that the messages below link:";
        prompt.extend(brief.enclosures.iter().map(enclose));
    }
    let mut section = |title: &str, entries: &[Entry]| {
        if !entries.is_empty() {
            prompt += &format!(
                "\n\n{title}\n{}",
                entries.iter().map(quote).collect::<String>().trim_end()
            );
        }
    };
    section("The thread is under this message:", brief.parent.as_slice());
    section("Since you last looked:", &brief.earlier);
    section("Answer this:", std::slice::from_ref(brief.question));
    section(
        "These came after it, and may change what is wanted:",
        &brief.later,
    );
    prompt
}
