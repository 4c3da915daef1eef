//! The records that Gemini CLI keeps of a folder's prompts and conversations.
//!
//! Gemini runs no hooks of desk's, so these files are how desk learns of its prompts, conversations
//! and costs. For each project folder, Gemini keeps `logs.json`, which lists the prompts, and
//! `chats/`, which has one file for each conversation.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::programs::{config, records};
use crate::prompts;
use crate::protocol::Session;
use crate::protocol::agent::spending::Expense;
use crate::store::delivery::terminals::Resumable;
use crate::terminal::{Terminal, tmux};

/// The per-run file that stores the path of Gemini's home, such as `~/.gemini`. That path depends
/// on the terminal's environment, which the server does not have.
pub(super) const HOME_FILE: &str = "folder";

/// The name of a conversation's record ends with this much of the conversation's id.
const SHORT_ID_LEN: usize = 8;

/// A prompt that was entered in a terminal. A headless Gemini logs none.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedPrompt {
    session_id: String,
    message: String,
    timestamp: Timestamp,
}

/// Where Gemini keeps its records of a terminal's folder.
fn project_folder(terminal: Terminal<'_>) -> Option<PathBuf> {
    let gemini_home = PathBuf::from(terminal.files().ok()?.read(HOME_FILE)?);
    let projects = config::read_json(&gemini_home.join("projects.json")).ok()?;
    let dir = terminal.session.dir.to_str()?;
    let project = projects["projects"][dir].as_str()?;
    Some(gemini_home.join("tmp").join(project))
}

/// The prompts in the terminal's folder since the terminal started.
fn logged_prompts(terminal: Terminal<'_>) -> Option<Vec<LoggedPrompt>> {
    let started_at = terminal.pane.run?.at;
    let log = std::fs::read(project_folder(terminal)?.join("logs.json")).ok()?;
    let mut logged: Vec<LoggedPrompt> = serde_json::from_slice(&log).ok()?;
    logged.retain(|prompt| prompt.timestamp >= started_at);
    Some(logged)
}

/// The records of all conversations in the terminal's folder.
fn all_chats(terminal: Terminal<'_>) -> Option<Vec<PathBuf>> {
    let entries = project_folder(terminal)?.join("chats").read_dir().ok()?;
    Some(entries.flatten().map(|entry| entry.path()).collect())
}

fn short_id(chat: &Path) -> Option<&str> {
    chat.file_stem()?.to_str()?.rsplit('-').next()
}

/// The records of the terminal's conversations. `None` if another of desk's terminals runs Gemini
/// in the same folder, since nothing tells whose a record is.
pub(super) fn own_chats(terminal: Terminal<'_>) -> Option<Vec<PathBuf>> {
    let sessions = terminal.home.sessions().ok()?;
    if sessions
        .iter()
        .any(|other| runs_beside(terminal.session, other))
    {
        return None;
    }

    let logged = logged_prompts(terminal)?;
    let ids: BTreeSet<&str> = logged
        .iter()
        .filter_map(|prompt| prompt.session_id.get(..SHORT_ID_LEN))
        .collect();
    let mut chats = all_chats(terminal)?;
    chats.retain(|chat| short_id(chat).is_some_and(|id| ids.contains(id)));
    Some(chats)
}

/// Whether `other` is another live terminal of the same program in the same folder.
fn runs_beside(session: &Session, other: &Session) -> bool {
    let Some(pane) = other.via.pane() else {
        return false;
    };
    other.name != session.name
        && other.kind == session.kind
        && other.dir == session.dir
        && tmux::require_alive(&other.name, pane).is_ok()
}

/// The conversation of the terminal's last prompt.
pub(super) fn resumable(terminal: Terminal<'_>) -> Option<Resumable> {
    let logged = logged_prompts(terminal)?;
    let last = logged.into_iter().max_by_key(|prompt| prompt.timestamp)?;
    let wanted = last.session_id.get(..SHORT_ID_LEN)?;
    let chats = own_chats(terminal)?;
    let record = chats
        .into_iter()
        .find(|chat| short_id(chat) == Some(wanted))?;
    Some(Resumable {
        id: last.session_id,
        record: Some(record),
    })
}

/// Whether a record has no prompt and no answer, so that Gemini refuses to resume it. Gemini begins
/// a record before it has a prompt, and takes a prompt out again if its turn is cut off at once.
pub(super) fn is_empty_conversation(record: &Path) -> bool {
    // Each message's id, and whether it is a prompt or an answer.
    let mut messages: Vec<(Value, bool)> = Vec::new();
    let mut is_understood = true;
    records::scan(record, 0, "{", |line| {
        let rewound = messages.iter().position(|(id, _)| *id == line["$rewindTo"]);
        if let Some(position) = rewound {
            messages.truncate(position);
        } else if line["id"].is_string() {
            messages.push((line["id"].clone(), is_prompt_or_answer(line)));
        } else if !line["$set"]["messages"].is_null() {
            is_understood = false;
        }
    });
    let is_in_lines = record.extension().is_some_and(|ending| ending == "jsonl");
    is_in_lines && is_understood && !messages.iter().any(|(_, counts)| *counts)
}

fn is_prompt_or_answer(message: &Value) -> bool {
    let text = message["content"][0]["text"].as_str().unwrap_or_default();
    let is_prompt = message["type"] == "user" && !text.starts_with("<session_context>");
    is_prompt || message["type"] == "gemini"
}

pub(super) fn typed_at(terminal: Terminal<'_>) -> Option<Timestamp> {
    logged_prompts(terminal)?
        .into_iter()
        .filter(|prompt| prompts::is_typed(&prompt.message))
        .map(|prompt| prompt.timestamp)
        .max()
}

/// Returns a name for the newest conversation in the terminal's folder. desk briefs the agent again
/// whenever this name changes. Another Gemini in that folder changes the name too, which costs only
/// a second briefing.
pub(super) fn conversation(terminal: Terminal<'_>) -> Option<String> {
    let (_, newest) = all_chats(terminal)?
        .into_iter()
        .filter_map(|chat| Some((created_at(&chat)?, chat)))
        .max()?;
    // A compaction replaces the history with a summary, which may leave out the briefing. The file
    // stays the same, so the name must count the summaries in it.
    let compactions = records::count_lines(&newest, 0, "<state_snapshot>");
    Some(format!("{}/{compactions}", newest.file_name()?.display()))
}

/// When a file was created, or else last changed. Returns `None` for anything but a regular file.
fn created_at(path: &Path) -> Option<SystemTime> {
    let metadata = path.symlink_metadata().ok()?;
    if !metadata.is_file() {
        return None;
    }
    metadata.created().or_else(|_| metadata.modified()).ok()
}

pub(super) fn expense(line: &Value) -> Option<Expense> {
    let tokens = line["tokens"]["total"].as_u64()?;
    records::expense(line, &line["id"], tokens)
}

pub(super) fn failure(line: &Value) -> Option<&str> {
    if line["type"] != "error" {
        return None;
    }
    line["content"].as_str()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversation_is_empty_until_a_prompt_stays_in_it() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("session.jsonl");
        let mut text = String::new();
        for (line, is_empty) in [
            (r#"{"sessionId":"s"}"#, true),
            (
                r#"{"id":"a","type":"user","content":[{"text":"<session_context>"}]}"#,
                true,
            ),
            (
                r#"{"id":"b","type":"user","content":[{"text":"Hello"}]}"#,
                false,
            ),
            (r#"{"$rewindTo":"b"}"#, true),
            (r#"{"id":"c","type":"gemini","content":"Hello"}"#, false),
        ] {
            text += &format!("{line}\n");
            std::fs::write(&record, &text).unwrap();
            assert_eq!(is_empty_conversation(&record), is_empty, "{line}");
        }
    }
}
