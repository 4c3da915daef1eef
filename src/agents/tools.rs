//! One tool call, merged from however many updates an agent sends about it.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;

use super::dialect;
use crate::protocol::agent::turn::{Tool, ToolKind, ToolStatus};
use crate::protocol::text;
use crate::store::Content;

const MAX_RESULT_BYTES: usize = 8 * 1024;

/// Arguments that name a file, as agents spell them.
const PATH_ARGUMENTS: [&str; 16] = [
    "file_path",
    "filePath",
    "filepath",
    "path",
    "absolute_path",
    "notebook_path",
    "dir_path",
    "source",
    "destination",
    "from",
    "to",
    "old_path",
    "new_path",
    "oldPath",
    "newPath",
    "move_path",
];

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub kind: ToolKind,
    pub status: ToolStatus,
    /// Whether its arguments are known to be whole.
    pub is_whole: bool,
    /// It asked for permission, so we saw its files before it touched them.
    pub has_asked: bool,
    pub started_at: Instant,
    pub heard_at: Instant,
    pub title: String,
    is_titled_by_command: bool,
    input: Value,
    /// The paths that the call names, as the agent wrote them.
    paths: Vec<PathBuf>,
    diffs: Vec<Diff>,
    result: String,
    terminal: String,
    exit_code: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Diff {
    path: PathBuf,
    old_text: Option<String>,
    #[serde(default)]
    new_text: String,
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Claude wraps a command's output in a code fence.
fn unfenced(text: &str) -> &str {
    let inner = text
        .strip_prefix("```")
        .and_then(|rest| rest.trim_end().strip_suffix("```"));
    inner
        .and_then(|inner| inner.split_once('\n'))
        .map_or(text, |(_, body)| body)
}

impl ToolCall {
    pub fn new(now: Instant) -> Self {
        Self {
            kind: ToolKind::Other,
            status: ToolStatus::Unfinished,
            is_whole: false,
            has_asked: false,
            started_at: now,
            heard_at: now,
            title: String::new(),
            is_titled_by_command: false,
            input: Value::Null,
            paths: Vec::new(),
            diffs: Vec::new(),
            result: String::new(),
            terminal: String::new(),
            exit_code: None,
        }
    }

    pub fn merge(&mut self, update: &Value, now: Instant) {
        self.heard_at = now;
        self.kind = ToolKind::deserialize(&update["kind"]).unwrap_or(self.kind);
        self.status = ToolStatus::deserialize(&update["status"]).unwrap_or(self.status);
        if let Some(title) = dialect::mcp_tool(update).or(update["title"].as_str()) {
            title.clone_into(&mut self.title);
        }
        self.is_titled_by_command |= dialect::is_titled_by_command(update);
        let has_input = update["rawInput"]
            .as_object()
            .is_some_and(|input| !input.is_empty());
        if has_input {
            self.input = update["rawInput"].clone();
        }
        let is_announced = update["sessionUpdate"] == "tool_call" && update["status"] == "pending";
        self.is_whole |= dialect::has_whole_arguments(update) || (has_input && is_announced);

        let diffs = items(&update["content"]).filter(|item| item["type"] == "diff");
        let diffs: Vec<Diff> = diffs
            .filter_map(|diff| Diff::deserialize(diff).ok())
            .collect();
        let located = items(&update["locations"]).filter_map(|place| place["path"].as_str());
        let mut paths: Vec<PathBuf> = located.map(PathBuf::from).collect();
        paths.extend(diffs.iter().map(|diff| diff.path.clone()));
        paths.retain(|path| !self.paths.contains(path));
        self.paths.extend(paths);
        if !diffs.is_empty() {
            self.diffs = diffs;
        }
        self.merge_result(update);
    }

    fn merge_result(&mut self, update: &Value) {
        if let Some(piece) =
            dialect::terminal_output(update).filter(|_| self.terminal.len() < MAX_RESULT_BYTES)
        {
            self.terminal += piece;
        }
        self.exit_code = dialect::exit_code(update).or(self.exit_code);
        let texts: Vec<&str> = items(&update["content"])
            .filter_map(|item| item["content"]["text"].as_str())
            .collect();
        let raw = &update["rawOutput"];
        let raw = [
            raw,
            &raw["output"],
            &raw["text"],
            &raw["stdout"],
            &raw["error"],
        ]
        .into_iter()
        .find_map(Value::as_str);
        // Until its arguments are whole, CodeBuddy's content is pieces of them.
        let is_result = self.is_whole || self.status != ToolStatus::Unfinished;
        match (&texts[..], raw) {
            ([], Some(raw)) => raw.clone_into(&mut self.result),
            ([_, ..], _) if is_result => unfenced(&texts.join("\n")).clone_into(&mut self.result),
            _ => {}
        }
    }

    /// Every file that it names, made absolute.
    pub fn paths(&self, dir: &Path) -> Vec<PathBuf> {
        let arguments = PATH_ARGUMENTS
            .iter()
            .filter_map(|name| self.input[name].as_str())
            .map(Path::new);
        let changes = self.input["changes"]
            .as_object()
            .into_iter()
            .flat_map(|files| files.keys().map(Path::new));
        let mut paths: Vec<PathBuf> = Vec::new();
        for path in arguments
            .chain(changes)
            .chain(self.paths.iter().map(PathBuf::as_path))
        {
            let path = match (path.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => dir.join(path),
            };
            paths.extend((!paths.contains(&path)).then_some(path));
        }
        paths
    }

    pub fn command(&self) -> Option<String> {
        match [&self.input["command"], &self.input["cmd"]]
            .into_iter()
            .find(|command| !command.is_null())?
        {
            Value::Array(words) => Some(
                words
                    .iter()
                    .filter_map(Value::as_str)
                    .map(text::shell_word)
                    .collect::<Vec<_>>()
                    .join(" "),
            ),
            command => command.as_str().map(str::to_owned),
        }
    }

    /// Its command, if it is a call of the shell tool. An MCP tool may have a `command` too.
    pub fn shell_command(&self) -> Option<String> {
        let is_of_mcp = self.title.starts_with("mcp.") || self.title.starts_with("mcp__");
        if self.kind != ToolKind::Execute || is_of_mcp {
            return None;
        }
        if self.is_titled_by_command {
            return Some(self.title.clone());
        }
        self.command()
    }

    /// The folder that a command is to run in, if the call names one.
    pub fn folder(&self) -> Option<&Path> {
        let names = ["cwd", "workdir", "dir_path", "directory"];
        names
            .iter()
            .find_map(|name| self.input[name].as_str())
            .map(Path::new)
    }

    pub fn runs_in_background(&self) -> bool {
        dialect::runs_in_background(&self.input)
    }

    /// Whether a pattern of file names could lead out of the folder that is searched.
    pub fn has_wide_pattern(&self) -> bool {
        let mut patterns = ["pattern", "glob", "include"]
            .iter()
            .filter_map(|name| self.input[name].as_str());
        patterns.any(|pattern| pattern.contains("..") || pattern.starts_with(['/', '~']))
    }

    pub fn changes_files(&self) -> bool {
        matches!(
            self.kind,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move
        ) || !self.diffs.is_empty()
    }

    pub fn target(&self, dir: &Path) -> String {
        // Nothing but its name says what such a tool does.
        if self.kind == ToolKind::Other && self.input.is_object() {
            return format!("{} {}", self.title, self.input);
        }
        let subject = ["url", "pattern", "query"]
            .iter()
            .find_map(|name| self.input[name].as_str());
        let shown = |path: &PathBuf| {
            let inner = path
                .strip_prefix(dir)
                .ok()
                .filter(|inner| *inner != Path::new(""));
            inner.unwrap_or(path).display().to_string()
        };
        let files: Vec<String> = self.paths(dir).iter().map(shown).collect();
        let is_about_files =
            !files.is_empty() && !matches!(self.kind, ToolKind::Execute | ToolKind::Other);
        let files = is_about_files.then(|| files.join(", "));
        let parts: Vec<String> = self
            .command()
            .or(subject.map(str::to_owned))
            .into_iter()
            .chain(files)
            .collect();
        if parts.is_empty() {
            self.title.clone()
        } else {
            parts.join(" in ")
        }
    }

    pub fn line(&self, dir: &Path) -> Tool {
        let output = if self.terminal.is_empty() {
            &self.result
        } else {
            &self.terminal
        };
        let mut result =
            text::strip_colour(output[..output.floor_char_boundary(MAX_RESULT_BYTES)].trim());
        if let Some(code) = self.exit_code.filter(|&code| code != 0) {
            result = format!("exit {code}\n{result}").trim_end().to_owned();
        }
        Tool {
            kind: self.kind,
            target: self.target(dir),
            status: self.status,
            result,
        }
    }

    /// What `path` held before this call, worked out from its diffs. For a call that had already
    /// written the file when we first heard of it.
    pub fn undo(&self, path: &Path, dir: &Path) -> Option<Content> {
        let mut text = Content::of(path).text()?.to_owned();
        let mut diffs = self
            .diffs
            .iter()
            .rev()
            .filter(|diff| dir.join(&diff.path) == path)
            .peekable();
        diffs.peek()?;
        for Diff {
            old_text, new_text, ..
        } in diffs
        {
            text = match old_text.as_deref().unwrap_or_default() {
                "" if text == *new_text => return Some(Content::Absent),
                old if text == *new_text => old.into(),
                old if !new_text.is_empty() && text.contains(new_text) => {
                    text.replacen(new_text, old, 1)
                }
                _ => return None,
            };
        }
        Some(Content::Bytes(text.into()))
    }
}
