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
    /// Some agents stream the arguments, so a call can be known before they are complete.
    pub has_all_arguments: bool,
    /// The call asked for permission, so desk saw its files before it touched them.
    pub has_asked: bool,
    pub started_at: Instant,
    /// When the last update about this call arrived.
    pub heard_at: Instant,
    pub title: String,
    is_titled_by_command: bool,
    /// The call's arguments.
    input: Value,
    /// The paths that the call names, as the agent wrote them.
    paths: Vec<PathBuf>,
    diffs: Vec<Diff>,
    result: String,
    /// The output of a command, if the agent streams it.
    terminal_output: String,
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

/// The first of these fields of `object` that holds a string.
fn first_text<'a>(object: &'a Value, fields: &[&str]) -> Option<&'a str> {
    fields.iter().find_map(|field| object[field].as_str())
}

/// Returns the text inside a code fence, in which Claude wraps a command's output.
fn fenced_text(text: &str) -> Option<&str> {
    let inside = text.strip_prefix("```")?.trim_end().strip_suffix("```")?;
    let (_language, body) = inside.split_once('\n')?;
    Some(body)
}

/// Expands `~`, and takes any other relative path as relative to `dir`.
fn absolute(path: &Path, dir: &Path) -> PathBuf {
    if let Ok(below_home) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(below_home);
    }
    dir.join(path)
}

/// Shows a path below `dir` as relative to it.
fn display_in(path: &Path, dir: &Path) -> String {
    match path.strip_prefix(dir) {
        Ok(relative) if relative != Path::new("") => relative.display().to_string(),
        _ => path.display().to_string(),
    }
}

impl ToolCall {
    pub fn new(now: Instant) -> Self {
        Self {
            kind: ToolKind::Other,
            status: ToolStatus::Unfinished,
            has_all_arguments: false,
            has_asked: false,
            started_at: now,
            heard_at: now,
            title: String::new(),
            is_titled_by_command: false,
            input: Value::Null,
            paths: Vec::new(),
            diffs: Vec::new(),
            result: String::new(),
            terminal_output: String::new(),
            exit_code: None,
        }
    }

    /// Whether the call has neither completed nor failed.
    pub fn is_open(&self) -> bool {
        self.status == ToolStatus::Unfinished
    }

    pub fn merge(&mut self, update: &Value, now: Instant) {
        self.heard_at = now;
        self.kind = ToolKind::deserialize(&update["kind"]).unwrap_or(self.kind);
        self.status = ToolStatus::deserialize(&update["status"]).unwrap_or(self.status);
        if let Some(title) = dialect::mcp_tool(update).or(update["title"].as_str()) {
            title.clone_into(&mut self.title);
        }
        self.is_titled_by_command |= dialect::is_titled_by_command(update);

        self.merge_input(update);
        self.merge_files(update);
        self.merge_result(update);
    }

    fn merge_input(&mut self, update: &Value) {
        let input = &update["rawInput"];
        let has_input = input.as_object().is_some_and(|fields| !fields.is_empty());
        if has_input {
            self.input = input.clone();
        }
        let is_announced = update["sessionUpdate"] == "tool_call" && update["status"] == "pending";
        if dialect::marks_arguments_complete(update) || (has_input && is_announced) {
            self.has_all_arguments = true;
        }
    }

    fn merge_files(&mut self, update: &Value) {
        let diffs: Vec<Diff> = items(&update["content"])
            .filter(|item| item["type"] == "diff")
            .filter_map(|item| Diff::deserialize(item).ok())
            .collect();

        let mut new_paths: Vec<PathBuf> = items(&update["locations"])
            .filter_map(|location| location["path"].as_str())
            .map(PathBuf::from)
            .collect();
        new_paths.extend(diffs.iter().map(|diff| diff.path.clone()));
        new_paths.retain(|path| !self.paths.contains(path));
        self.paths.extend(new_paths);

        if !diffs.is_empty() {
            self.diffs = diffs;
        }
    }

    fn merge_result(&mut self, update: &Value) {
        if let Some(piece) = dialect::terminal_output(update)
            && self.terminal_output.len() < MAX_RESULT_BYTES
        {
            self.terminal_output += piece;
        }
        if let Some(code) = dialect::exit_code(update) {
            self.exit_code = Some(code);
        }

        let texts: Vec<&str> = items(&update["content"])
            .filter_map(|item| item["content"]["text"].as_str())
            .collect();
        if texts.is_empty() {
            let output = &update["rawOutput"];
            let in_field = first_text(output, &["output", "text", "stdout", "error"]);
            if let Some(text) = output.as_str().or(in_field) {
                text.clone_into(&mut self.result);
            }
            return;
        }
        // Until a call's arguments are complete, CodeBuddy's content is pieces of them.
        if self.has_all_arguments || !self.is_open() {
            let text = texts.join("\n");
            fenced_text(&text)
                .unwrap_or(&text)
                .clone_into(&mut self.result);
        }
    }

    /// Every file that the call names, once, as an absolute path.
    pub fn paths(&self, dir: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        let mut add = |path: &Path| {
            let path = absolute(path, dir);
            if !paths.contains(&path) {
                paths.push(path);
            }
        };

        for argument in PATH_ARGUMENTS {
            if let Some(path) = self.input[argument].as_str() {
                add(Path::new(path));
            }
        }
        if let Some(changes) = self.input["changes"].as_object() {
            for path in changes.keys() {
                add(Path::new(path));
            }
        }
        for path in &self.paths {
            add(path);
        }
        paths
    }

    /// The `command` or `cmd` argument, as a line for a shell.
    pub fn command(&self) -> Option<String> {
        let command = match &self.input["command"] {
            Value::Null => &self.input["cmd"],
            command => command,
        };
        let Some(words) = command.as_array() else {
            return command.as_str().map(str::to_owned);
        };
        let quoted: Vec<_> = words
            .iter()
            .filter_map(Value::as_str)
            .map(text::shell_word)
            .collect();
        Some(quoted.join(" "))
    }

    /// The command, if this is a call of the shell tool. An MCP tool may have a `command` too.
    pub fn shell_command(&self) -> Option<String> {
        let is_mcp_tool = self.title.starts_with("mcp.") || self.title.starts_with("mcp__");
        if self.kind != ToolKind::Execute || is_mcp_tool {
            return None;
        }
        if self.is_titled_by_command {
            return Some(self.title.clone());
        }
        self.command()
    }

    /// The folder that a command is to run in, if the call names one.
    pub fn folder(&self) -> Option<&Path> {
        first_text(&self.input, &["cwd", "workdir", "dir_path", "directory"]).map(Path::new)
    }

    pub fn runs_in_background(&self) -> bool {
        dialect::runs_in_background(&self.input)
    }

    /// Whether a pattern of file names could lead out of the folder that is searched.
    pub fn has_escaping_pattern(&self) -> bool {
        ["pattern", "glob", "include"]
            .iter()
            .filter_map(|name| self.input[name].as_str())
            .any(|pattern| pattern.contains("..") || pattern.starts_with(['/', '~']))
    }

    pub fn changes_files(&self) -> bool {
        let is_editing_tool = matches!(
            self.kind,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move
        );
        is_editing_tool || !self.diffs.is_empty()
    }

    /// What the call acts on, as people see it and rules match it.
    pub fn target(&self, dir: &Path) -> String {
        // Nothing but its name says what such a tool does.
        if self.kind == ToolKind::Other && self.input.is_object() {
            return format!("{} {}", self.title, self.input);
        }
        match (self.subject(), self.file_list(dir)) {
            (Some(subject), Some(files)) => format!("{subject} in {files}"),
            (Some(subject), None) => subject,
            (None, Some(files)) => files,
            (None, None) => self.title.clone(),
        }
    }

    /// What the call runs, fetches or searches for.
    fn subject(&self) -> Option<String> {
        if let Some(command) = self.command() {
            return Some(command);
        }
        first_text(&self.input, &["url", "pattern", "query"]).map(str::to_owned)
    }

    fn file_list(&self, dir: &Path) -> Option<String> {
        let paths = self.paths(dir);
        if paths.is_empty() || matches!(self.kind, ToolKind::Execute | ToolKind::Other) {
            return None;
        }
        let names: Vec<String> = paths.iter().map(|path| display_in(path, dir)).collect();
        Some(names.join(", "))
    }

    /// The call as it is shown and recorded.
    pub fn summary(&self, dir: &Path) -> Tool {
        let output = if self.terminal_output.is_empty() {
            &self.result
        } else {
            &self.terminal_output
        };
        let output = &output[..output.floor_char_boundary(MAX_RESULT_BYTES)];
        let mut result = text::strip_colour(output.trim());
        if let Some(code) = self.exit_code
            && code != 0
        {
            result = format!("exit {code}\n{result}").trim_end().to_owned();
        }
        Tool {
            kind: self.kind,
            target: self.target(dir),
            status: self.status,
            result,
        }
    }

    /// Works out what `path` held before this call, by undoing the call's diffs, newest first.
    /// Returns `None` if the call has no diff for the file, or one does not fit it.
    pub fn content_before(&self, path: &Path, dir: &Path) -> Option<Content> {
        let mut text = Content::of(path).text()?.to_owned();
        let diffs: Vec<&Diff> = self
            .diffs
            .iter()
            .filter(|diff| dir.join(&diff.path) == path)
            .collect();
        if diffs.is_empty() {
            return None;
        }

        for diff in diffs.into_iter().rev() {
            let old = diff.old_text.as_deref().unwrap_or_default();
            let new = diff.new_text.as_str();
            // The diff is the whole file and has no old text, so the call created the file.
            if text == new && old.is_empty() {
                return Some(Content::Absent);
            }
            if text == new {
                old.clone_into(&mut text);
            } else if !new.is_empty() && text.contains(new) {
                text = text.replacen(new, old, 1);
            } else {
                return None;
            }
        }
        Some(Content::Bytes(text.into()))
    }
}
