//! The record that Codex keeps of a thread.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use crate::programs::{config, records};
use crate::prompts;
use crate::protocol::agent::spending::Expense;
use crate::protocol::{Codex, ThreadId};

/// How much of a record's end is searched first. A post mostly follows its prompt closely.
const NEAR_BYTES: u64 = 1024 * 1024;

/// The record of a thread, which exists from its first prompt on.
pub fn rollout(codex: &Codex, thread: &ThreadId) -> Option<PathBuf> {
    fn newest(folder: &Path, depth: usize, thread: &str) -> Option<PathBuf> {
        let mut paths: Vec<PathBuf> = folder
            .read_dir()
            .ok()?
            .flatten()
            .map(|e| e.path())
            .collect();
        paths.sort();
        paths.into_iter().rev().find_map(|path| match depth {
            0 => path.file_name()?.to_str()?.contains(thread).then_some(path),
            _ => newest(&path, depth - 1, thread),
        })
    }
    // The folders are the year, the month and the day.
    newest(&codex.codex_home.join("sessions"), 3, &format!("-{thread}"))
}

/// Returns a name for the conversation, which changes when the thread is compacted.
pub fn conversation(codex: &Codex, thread: &ThreadId) -> String {
    let count = |file: PathBuf| config::count_in(&file, r#""type":"compacted""#);
    format!("{thread}/{}", rollout(codex, thread).map_or(0, count))
}

/// When a person last typed a prompt into the thread.
pub fn typed_at(codex: &Codex, thread: &ThreadId) -> Option<Timestamp> {
    let file = rollout(codex, thread)?;
    let last_after = |offset| {
        let mut last = None;
        records::scan(&file, offset, r#""UserMessage""#, |line| {
            let item = &line["payload"]["item"];
            let texts = item["content"].as_array().into_iter().flatten();
            let text: String = texts.filter_map(|part| part["text"].as_str()).collect();
            if item["type"] == "UserMessage" && prompts::is_typed(&text) {
                last = line["timestamp"].as_str().and_then(|at| at.parse().ok());
            }
        });
        last
    };
    let near = file.metadata().ok()?.len().saturating_sub(NEAR_BYTES);
    last_after(near).or_else(|| (near > 0).then(|| last_after(0))?)
}

pub fn expense(line: &Value) -> Option<Expense> {
    let call = Some(&line["payload"]).filter(|_| line["type"] == "token_usage_record")?;
    records::expense(
        line,
        &call["response_id"],
        call["usage"]["total_tokens"].as_u64()?,
    )
}

pub fn failure(line: &Value) -> Option<&str> {
    let event = Some(&line["payload"]).filter(|event| event["type"] == "task_complete")?;
    event["error"]["message"].as_str()
}
