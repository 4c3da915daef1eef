//! Writes the message of a task's commit.

use crate::protocol::team::task::TaskId;
use crate::protocol::{ChannelName, Handle, text};

const WIDTH: usize = 72;

const TASK_KEY: &str = "Task";
const REQUESTER_KEY: &str = "Requested-by";

/// The trailer of a merge that desk has made by itself. Its value is the team's channel.
pub const MERGE_KEY: &str = "Merged-for";

/// What desk itself vouches for in a commit's trailers.
pub struct Provenance<'a> {
    pub channel: &'a ChannelName,
    pub task: TaskId,
    /// Who has asked for the task, if it came by token.
    pub requester: Option<&'a Handle>,
}

impl Provenance<'_> {
    fn trailers(&self) -> Vec<String> {
        let mut trailers = Vec::new();
        if let Some(requester) = self.requester {
            trailers.push(format!("{REQUESTER_KEY}: {requester}"));
        }
        trailers.push(format!("{TASK_KEY}: {}/{}", self.channel, self.task));
        trailers
    }

    /// The text without these trailers, for a message that is to be composed again.
    pub fn remove_from(&self, message: &str) -> String {
        let own = self.trailers();
        let mut lines: Vec<&str> = message.lines().collect();
        lines.retain(|line| !own.iter().any(|trailer| trailer == line));
        lines.join("\n").trim().to_owned()
    }
}

/// The task that a landed commit's message names.
pub fn task_in(message: &str, channel: &ChannelName) -> Option<TaskId> {
    let prefix = format!("{TASK_KEY}: {channel}/");
    let mut lines = message.lines().rev();
    lines.find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

/// The tasks that a message names, as that of a squash does with all the messages that it quotes.
pub fn tasks_quoted_in(message: &str, channel: &ChannelName) -> Vec<TaskId> {
    let lines = message.lines();
    lines
        .filter_map(|line| task_in(line.trim(), channel))
        .collect()
}

/// The summary's first line is the subject. If that is too long, the task's title goes before it.
pub fn compose(summary: &str, title: &str, provenance: &Provenance<'_>) -> String {
    let summary = text::inert(summary.trim());
    let (first_line, rest) = summary.split_once('\n').unwrap_or((&summary, ""));
    let (subject, rest) = if first_line.chars().count() <= WIDTH {
        (first_line, rest)
    } else {
        (title, &*summary)
    };
    let (body, summary_trailers) = split_trailers(rest.trim_matches('\n'));

    let mut body_lines = wrap(body);
    let mut trailers = Vec::new();
    for line in summary_trailers {
        if is_reserved(line) {
            body_lines.push(line.to_owned());
        } else {
            trailers.push(line.to_owned());
        }
    }
    trailers.extend(provenance.trailers());

    let body: Vec<String> = body_lines
        .iter()
        .map(|line| quote_if_reserved(line))
        .collect();
    let paragraphs = [
        quote_if_reserved(subject.trim()),
        body.join("\n"),
        trailers.join("\n"),
    ];
    let paragraphs: Vec<String> = paragraphs
        .into_iter()
        .filter(|paragraph| !paragraph.is_empty())
        .collect();
    paragraphs.join("\n\n")
}

fn trailer_key(line: &str) -> Option<&str> {
    let (key, _) = line.split_once(':')?;
    let key = key.trim_end();
    let is_token = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_token && !key.is_empty()).then_some(key)
}

fn is_reserved(line: &str) -> bool {
    trailer_key(line).is_some_and(|key| {
        key.eq_ignore_ascii_case(TASK_KEY) || key.eq_ignore_ascii_case(REQUESTER_KEY)
    })
}

/// Keeps a line of someone's text from passing for one of desk's trailers.
fn quote_if_reserved(line: &str) -> String {
    if is_reserved(line) {
        return format!("> {line}");
    }
    line.to_owned()
}

/// Splits the last paragraph off if each of its lines is a trailer. A long line that starts with a
/// plain word, such as `Note:`, is a sentence.
fn split_trailers(text: &str) -> (&str, Vec<&str>) {
    let (before, last_paragraph) = text.rsplit_once("\n\n").unwrap_or(("", text));
    let is_trailer = |line: &str| {
        line.contains(": ")
            && trailer_key(line).is_some_and(|key| key.contains('-') || line.len() <= WIDTH)
    };
    if !last_paragraph.lines().all(is_trailer) {
        return (text, Vec::new());
    }
    (before.trim_end(), last_paragraph.lines().collect())
}

/// Breaks long lines of prose. Code, tables and long words such as addresses stay whole.
fn wrap(body: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_in_fence = false;
    for line in body.lines() {
        is_in_fence ^= line.trim_start().starts_with("```");
        let is_code = is_in_fence || line.starts_with("    ") || line.starts_with(['\t', '|']);
        if is_code || line.chars().count() <= WIDTH {
            lines.push(line.trim_end().to_owned());
            continue;
        }

        let text = line.trim_start_matches([' ', '-', '*']);
        let indent = " ".repeat(line.len() - text.len());
        let options = textwrap::Options::new(WIDTH)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .subsequent_indent(&indent);
        lines.extend(textwrap::wrap(line, options).into_iter().map(String::from));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(summary: &str) -> String {
        let channel = "ops".parse().unwrap();
        let provenance = Provenance {
            channel: &channel,
            task: "t1".parse().unwrap(),
            requester: None,
        };
        let composed = compose(summary, "The title", &provenance);
        let again = compose(&provenance.remove_from(&composed), "The title", &provenance);
        assert_eq!(again, composed);
        assert_eq!(task_in(&composed, &channel), Some(provenance.task));
        composed
    }

    #[test]
    fn a_body_is_set_off_and_wrapped_but_code_is_not() {
        let words = "word ".repeat(16);
        let line = "word ".repeat(14);
        assert_eq!(
            message(&format!("Fix\n- {words}\n\n    {words}x")),
            format!(
                "Fix\n\n- {}\n  word word\n\n    {words}x\n\nTask: ops/t1",
                line.trim()
            )
        );
        assert!(message(&words).starts_with("The title\n\nword"));
    }

    #[test]
    fn trailers_stay_trailers_and_desks_own_cannot_be_forged() {
        assert_eq!(
            message("Task: ops/t8\n\nSigned-off-by: a <a@example.com>\ntask: ops/t9"),
            "> Task: ops/t8\n\n> task: ops/t9\n\nSigned-off-by: a <a@example.com>\nTask: ops/t1"
        );
    }
}
