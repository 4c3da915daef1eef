//! What a headless agent is told with each message that it is to answer.

use super::briefing::roster;
use crate::protocol::{Channel, Entry, Member, Routing};

/// A message to answer, with what its reader has not seen yet.
#[derive(Clone, Debug)]
pub struct JobBrief<'a> {
    pub channel: &'a Channel,
    pub member: &'a Member,
    /// How many unseen messages were too old to fit.
    pub left_out: u64,
    pub earlier: Vec<Entry>,
    pub question: &'a Entry,
    pub later: Vec<Entry>,
}

/// Tags, so that no body can pass for another author's message.
fn quote(Entry { message, thread, .. }: &Entry) -> String {
    let body = message.body.replace("<message", "&lt;message").replace("</message", "&lt;/message");
    let thread = thread.as_ref().map(|parent| format!(" thread=\"{parent}\"")).unwrap_or_default();
    format!(
        "<message from=\"{}\" id=\"{}\"{thread}>\n{body}\n</message>\n",
        message.author.as_word(),
        message.id
    )
}

pub(super) fn render(
    JobBrief { channel, member, left_out, earlier, question, later }: &JobBrief<'_>,
) -> String {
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
    let mut section = |title: &str, entries: &[Entry]| {
        if !entries.is_empty() {
            prompt += &format!(
                "\n\n{title}\n{}",
                entries.iter().map(quote).collect::<String>().trim_end()
            );
        }
    };
    section("Since you last looked:", earlier);
    section("Answer this:", std::slice::from_ref(question));
    section("These came after it, and may change what is wanted:", later);
    prompt
}
