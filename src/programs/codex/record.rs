//! The record that Codex keeps of a thread.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use crate::programs::records;
use crate::prompts;
use crate::protocol::agent::spending::Expense;
use crate::protocol::{Codex, ThreadId};

/// How much of a record's end is searched first. A post mostly follows its prompt closely.
const TAIL_BYTES: u64 = 1024 * 1024;

/// The record of a thread, which exists from its first prompt on.
pub fn rollout(codex: &Codex, thread: &ThreadId) -> Option<PathBuf> {
    // The folders are the year, the month and the day.
    const DATE_FOLDERS: usize = 3;

    find_newest(
        &codex.codex_home.join("sessions"),
        DATE_FOLDERS,
        &format!("-{thread}"),
    )
}

/// Finds the last file, by name, that is `depth` folders down and has `name_part` in its name.
fn find_newest(folder: &Path, depth: usize, name_part: &str) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();

    let mut newest_first = paths.into_iter().rev();
    if depth > 0 {
        return newest_first.find_map(|path| find_newest(&path, depth - 1, name_part));
    }
    newest_first.find(|path| {
        let name = path.file_name().unwrap_or_default();
        name.to_str().is_some_and(|name| name.contains(name_part))
    })
}

/// Returns a name for the conversation, which changes when the thread is compacted.
pub fn conversation(codex: &Codex, thread: &ThreadId) -> String {
    let compactions = match rollout(codex, thread) {
        Some(file) => records::count_lines(&file, 0, r#""type":"compacted""#),
        None => 0,
    };
    format!("{thread}/{compactions}")
}

/// When a person last typed a prompt into the thread.
pub fn typed_at(codex: &Codex, thread: &ThreadId) -> Option<Timestamp> {
    let file = rollout(codex, thread)?;
    let tail = file.metadata().ok()?.len().saturating_sub(TAIL_BYTES);
    if tail > 0
        && let Some(at) = last_typed_after(&file, tail)
    {
        return Some(at);
    }
    last_typed_after(&file, 0)
}

fn last_typed_after(file: &Path, offset: u64) -> Option<Timestamp> {
    let mut last = None;
    records::scan(file, offset, r#""UserMessage""#, |line| {
        let item = &line["payload"]["item"];
        let parts = item["content"].as_array().into_iter().flatten();
        let text: String = parts.filter_map(|part| part["text"].as_str()).collect();
        if item["type"] == "UserMessage" && prompts::is_typed(&text) {
            last = records::timestamp(line);
        }
    });
    last
}

pub fn expense(line: &Value) -> Option<Expense> {
    if line["type"] != "token_usage_record" {
        return None;
    }
    let call = &line["payload"];
    let tokens = call["usage"]["total_tokens"].as_u64()?;
    records::expense(line, &call["response_id"], tokens)
}

pub fn failure(line: &Value) -> Option<&str> {
    let event = &line["payload"];
    if event["type"] != "task_complete" {
        return None;
    }
    event["error"]["message"].as_str()
}
