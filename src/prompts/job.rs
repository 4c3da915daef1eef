//! What a headless agent is told with each message that it is to answer.

use super::briefing::roster;
use crate::protocol::{Channel, Entry, Member, Routing};

/// The warning for an agent that is asked again after its turn was cut off.
pub const CUT_OFF: &str = "An earlier try at this was cut off, and some of its work may be done \
                           already. Check before you repeat anything that has side effects.";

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
    pub later: Vec<Entry>,
    pub enclosures: Vec<Enclosure>,
    /// An earlier try at this job was cut off.
    pub is_retry: bool,
}

/// Keeps text from opening or closing one of our tags.
fn escape(text: &str) -> String {
    let starts = ["message", "/message", "attachment", "/attachment"];
    starts
        .iter()
        .fold(text.into(), |text, tag| text.replace(&format!("<{tag}"), &format!("&lt;{tag}")))
}

fn enclose(Enclosure { location, text, .. }: &Enclosure) -> String {
    let path = serde_json::json!(location);
    match text {
        Some(text) => {
            format!("\n<attachment path={path}>\n{}\n</attachment>", escape(text.trim_end()))
        }
        None => format!("\n<attachment path={path}/>"),
    }
}

/// Wraps a message in tags, so that no body can pass for another author's message.
fn quote(Entry { message, thread, .. }: &Entry) -> String {
    let body = escape(&message.body);
    let thread = thread.as_ref().map(|parent| format!(" thread=\"{parent}\"")).unwrap_or_default();
    format!(
        "<message from=\"{}\" id=\"{}\"{thread}>\n{body}\n</message>\n",
        message.author.as_word(),
        message.id
    )
}

pub(super) fn render(brief: &JobBrief<'_>) -> String {
    let JobBrief { channel, member, left_out, .. } = brief;
    let mut prompt = format!("[#{}] You are @{} in this channel.\n", channel.name, member.handle);
    for (label, text) in [("Goal", Some(&channel.goal)), ("Your role here", member.role.as_ref())] {
        prompt
            .extend(text.filter(|text| !text.is_empty()).map(|text| format!("{label}: {text}\n")));
    }
    prompt += &format!("Members: {}\n", roster(&channel.members));
    prompt.extend(channel.lead().map(|lead| format!("Lead: @{}\n", lead.handle)));
    prompt += "Your last words in this turn are posted as your answer, so do not post them yourself. A mention \
               hands work to that member, so use one only when you need something from them; @human calls the \
               operator. Link files by absolute path.";
    if channel.routing == Routing::Lead {
        let limits = channel.limits;
        prompt += &format!(
            " Relays stop after {} hops or {} answers.",
            limits.max_hops, limits.max_answers
        );
    }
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
    section("These came after it, and may change what is wanted:", &brief.later);
    prompt
}
