//! Wraps what members have written in tags, so that a model cannot take it for desk's own words.

use crate::protocol::Entry;

const TAGS: [&str; 6] = [
    "message",
    "/message",
    "attachment",
    "/attachment",
    "task",
    "/task",
];

/// Keeps text from opening or closing one of our tags.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = text.to_owned();
    for tag in TAGS {
        escaped = escaped.replace(&format!("<{tag}"), &format!("&lt;{tag}"));
    }
    escaped
}

/// Wraps each message in tags, so that no body can pass for another author's message.
pub(super) fn quote_messages(entries: &[Entry]) -> String {
    entries.iter().map(quote_message).collect()
}

fn quote_message(entry: &Entry) -> String {
    let author = entry.message.author.as_word();
    let id = &entry.message.id;
    let body = escape(&entry.message.body);
    let thread = match &entry.thread {
        Some(parent) => format!(" thread=\"{parent}\""),
        None => String::new(),
    };
    format!("<message from=\"{author}\" id=\"{id}\"{thread}>\n{body}\n</message>\n")
}
