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

/// A file that one of a prompt's messages links.
#[derive(Clone, Debug)]
pub struct LinkedFile {
    pub name: String,
    pub location: String,
    /// The file's whole content, if it is text and fits in the prompt.
    pub text: Option<String>,
}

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

pub(super) fn quote_files(files: &[LinkedFile]) -> String {
    files.iter().map(quote_file).collect()
}

fn quote_file(file: &LinkedFile) -> String {
    let path = serde_json::json!(file.location);
    let Some(text) = &file.text else {
        return format!("<attachment path={path}/>\n");
    };
    let text = escape(text.trim_end());
    format!("<attachment path={path}>\n{text}\n</attachment>\n")
}
