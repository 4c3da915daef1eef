//! One prompt for a backlog, of bounded size however long the backlog is.

use super::commands::{CommandPrompts, ON_STDIN};
use super::renderer::News;
use crate::protocol::{Conversation, MessageId};

const MAX_IDS: usize = 10;
const MAX_AUTHORS: usize = 6;
const MAX_CONVERSATIONS: usize = 6;

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

fn total(news: &[&News]) -> u64 {
    news.iter().map(|news| news.count).sum()
}

pub(super) fn render(prompts: &CommandPrompts, news: &[News]) -> String {
    let mut news: Vec<&News> = news.iter().collect();
    news.sort_by_key(|news| {
        (
            &news.conversation.channel,
            news.spans_threads,
            &news.conversation,
        )
    });
    let mut lines = vec![format!(
        "[desk channels] {} arrived for you.",
        messages(total(&news))
    )];
    let channels = news.chunk_by(|a, b| a.conversation.channel == b.conversation.channel);
    for (number, group) in (1..).zip(channels) {
        let Some(News {
            conversation,
            member,
            ..
        }) = group.first()
        else {
            continue;
        };
        lines.push(format!(
            "{number}) In #{} you are @{member}.",
            conversation.channel
        ));
        let (listed, others) = group.split_at(
            group
                .iter()
                .filter(|it| !it.spans_threads)
                .count()
                .min(MAX_CONVERSATIONS),
        );
        lines.extend(listed.iter().map(|news| summary(news)));
        if !others.is_empty() {
            lines.push(format!("• {} in other threads", messages(total(others))));
        }
        let root = Conversation::root(&conversation.channel);
        let reply_in = if listed.len() == 1 && others.is_empty() {
            conversation
        } else {
            &root
        };
        lines.push(format!(
            "• Read: {}",
            prompts.read_command(conversation, member)
        ));
        lines.push(format!(
            "• Reply: {}",
            prompts.post_command(reply_in, member)
        ));
        let questions = group.iter().flat_map(|news| &news.questions).take(MAX_IDS);
        lines.extend(
            questions.map(|id| format!("• {id} waits for an answer of its own: add --thread {id}")),
        );
    }
    lines.push(format!(
        "• Read them all, then reply once if needed ({ON_STDIN}; --thread ID for a thread). \
         Link files by absolute path."
    ));
    lines.join("\n")
}

fn summary(news: &News) -> String {
    let named = news.authors.iter().take(MAX_AUTHORS);
    let mut authors: Vec<_> = named
        .clone()
        .map(|(a, n)| format!("@{} ({n})", a.as_word()))
        .collect();
    if named.map(|(_, count)| count).sum::<u64>() < news.count {
        authors.push("others".into());
    }
    let ids = match news.ids.as_slice() {
        [first, .., last] if news.count > MAX_IDS as u64 => format!("{first} to {last}"),
        ids => ids
            .iter()
            .map(MessageId::as_str)
            .collect::<Vec<_>>()
            .join(", "),
    };
    let thread = news
        .conversation
        .file
        .parent()
        .map(|id| format!(" in thread {id}"));
    format!(
        "• {}{} from {}: {ids}. File: {}",
        messages(news.count),
        thread.unwrap_or_default(),
        authors.join(", "),
        news.location,
    )
}
