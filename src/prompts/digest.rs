//! One prompt for a backlog, of bounded size however long the backlog is.

use super::commands::{CommandPrompts, ON_STDIN};
use super::renderer::News;
use crate::protocol::{Conversation, MessageId};

const MAX_IDS: usize = 10;
const MAX_AUTHORS: usize = 6;
const MAX_CONVERSATIONS: usize = 6;

pub(super) fn render(prompts: &CommandPrompts, news: &[News]) -> String {
    // Within each channel, the news that spans threads comes last.
    let mut news: Vec<&News> = news.iter().collect();
    news.sort_by_key(|news| {
        (
            &news.conversation.channel,
            news.spans_threads,
            &news.conversation,
        )
    });

    let total = format_count(count_messages(&news));
    let mut lines = vec![format!("[desk channels] {total} arrived for you.")];
    let by_channel = news.chunk_by(|a, b| a.conversation.channel == b.conversation.channel);
    for (number, channel_news) in (1..).zip(by_channel) {
        lines.extend(channel_lines(prompts, number, channel_news));
    }
    lines.push(format!(
        "• Read them all, then reply once if needed ({ON_STDIN}; --thread ID for a thread). \
         Link files by absolute path."
    ));
    lines.join("\n")
}

/// Renders the numbered item for one channel's news.
fn channel_lines(prompts: &CommandPrompts, number: usize, news: &[&News]) -> Vec<String> {
    let Some(first) = news.first() else {
        return Vec::new();
    };
    let channel = &first.conversation.channel;
    let member = &first.member;
    let mut lines = vec![format!("{number}) In #{channel} you are @{member}.")];

    // News that spans threads has no one conversation to name, so it is only counted. `render` has
    // sorted it to the end.
    let listable = news.iter().filter(|news| !news.spans_threads).count();
    let (listed, others) = news.split_at(listable.min(MAX_CONVERSATIONS));
    lines.extend(listed.iter().map(|news| summary(news)));
    if !others.is_empty() {
        let count = format_count(count_messages(others));
        lines.push(format!("• {count} in other threads"));
    }

    let reply_in = if listed.len() == 1 && others.is_empty() {
        first.conversation.clone()
    } else {
        Conversation::root(channel)
    };
    let read = prompts.read_command(&first.conversation, member);
    let reply = prompts.post_command(&reply_in, member);
    lines.push(format!("• Read: {read}"));
    lines.push(format!("• Reply: {reply}"));

    for id in news.iter().flat_map(|news| &news.questions).take(MAX_IDS) {
        lines.push(format!(
            "• {id} waits for an answer of its own: add --thread {id}"
        ));
    }
    lines
}

/// Describes one conversation's new messages in a line.
fn summary(news: &News) -> String {
    let count = format_count(news.count);
    let thread = match news.conversation.file.parent() {
        Some(id) => format!(" in thread {id}"),
        None => String::new(),
    };
    let authors = list_authors(news);
    let ids = list_ids(news);
    let file = &news.location;
    format!("• {count}{thread} from {authors}: {ids}. File: {file}")
}

fn list_authors(news: &News) -> String {
    let mut names = Vec::new();
    let mut counted = 0;
    for (author, count) in news.authors.iter().take(MAX_AUTHORS) {
        names.push(format!("@{} ({count})", author.as_word()));
        counted += count;
    }
    if counted < news.count {
        names.push("others".into());
    }
    names.join(", ")
}

fn list_ids(news: &News) -> String {
    if news.count > MAX_IDS as u64
        && let [first, .., last] = news.ids.as_slice()
    {
        return format!("{first} to {last}");
    }
    let ids: Vec<&str> = news.ids.iter().map(MessageId::as_str).collect();
    ids.join(", ")
}

fn count_messages(news: &[&News]) -> u64 {
    news.iter().map(|news| news.count).sum()
}

fn format_count(count: u64) -> String {
    let noun = if count == 1 { "message" } else { "messages" };
    format!("{count} {noun}")
}
