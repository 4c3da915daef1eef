//! The events that a program reports to `desk hook`. They are named as Claude Code names them.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::prompts;
use crate::protocol::agent::spending::Expense;
use crate::protocol::text::digest;
use crate::store::delivery::terminals::Recall;
use crate::store::{RunPhase, RunState};
use crate::terminal::unasked;

/// The names of the shell tool.
const SHELL_TOOLS: [&str; 3] = ["Bash", "bash", "run_shell_command"];

/// Qwen Code's file tools. The other programs' own settings keep their file tools in a worktree.
const FILE_TOOLS: [&str; 8] = [
    "edit",
    "glob",
    "grep_search",
    "list_directory",
    "notebook_edit",
    "read_file",
    "write_file",
    "zoom_image",
];

/// The arguments of those tools that name a file.
const PATH_ARGUMENTS: [&str; 5] = [
    "absolute_path",
    "file_path",
    "filepath",
    "notebook_path",
    "path",
];

/// The per-run file in which [`EventName::Spent`] is recorded, one expense a line.
pub const EXPENSES: &str = "expenses.jsonl";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum EventName {
    SessionStart,
    PostCompact,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    Stop,
    StopFailure,
    /// A status report from desk's plugin, which can see the program's state.
    Status,
    /// desk's plugin was handed a prompt just as the program stopped being ready.
    Declined,
    /// desk's plugin has seen a prompt that it did not submit.
    Prompted,
    /// desk's plugin reports what a call to the model cost.
    Spent,
    #[default]
    #[serde(other)]
    Other,
}

/// What a program writes to a hook's stdin.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HookEvent {
    pub hook_event_name: EventName,
    /// Set inside a subagent, whose conversation is not the one to wake.
    pub agent_id: Option<String>,
    session_id: String,
    /// With [`EventName::SessionStart`], what started the session, such as `compact`.
    source: String,
    prompt: String,
    transcript_path: Option<PathBuf>,
    cwd: Option<PathBuf>,
    tool_name: String,
    tool_input: Value,
    /// With [`EventName::Status`], what the program is doing.
    phase: RunPhase,
    pub expense: Option<Expense>,
    /// With [`EventName::StopFailure`] or a status, the error that has ended the turn.
    error: Value,
}

/// What a hook says of a tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolVerdict {
    Allow,
    /// The model is told why.
    Deny(String),
}

impl HookEvent {
    pub fn shell_command(&self) -> Option<&str> {
        if SHELL_TOOLS.contains(&self.tool_name.as_str()) {
            self.tool_input["command"].as_str()
        } else {
            None
        }
    }

    /// The paths that a file tool is to touch. `None` for any other tool.
    pub fn files(&self) -> Option<Vec<&Path>> {
        if !FILE_TOOLS.contains(&self.tool_name.as_str()) {
            return None;
        }
        let paths = PATH_ARGUMENTS
            .iter()
            .filter_map(|name| self.tool_input[name].as_str());
        Some(paths.map(Path::new).collect())
    }

    /// Whether the call is a `desk` command that needs no approval, or a command that the
    /// terminal's rules allow. Those rules apply only inside the terminal's folder.
    pub fn is_unasked(&self, recall: Option<&Recall>) -> bool {
        const GROUPS: [&str; 2] = ["channels", "tasks"];

        let Some(command) = self.shell_command() else {
            return false;
        };
        if let Some(recall) = recall
            && self
                .cwd
                .as_ref()
                .is_none_or(|cwd| cwd.starts_with(&recall.dir))
        {
            let rules = recall.allow.as_deref().unwrap_or_default();
            return unasked::allows(command, &GROUPS, rules, &recall.dir);
        }
        unasked::allows(command, &GROUPS, &[], Path::new(""))
    }

    /// The hook's output for a verdict on this event's tool call.
    pub fn reply(&self, verdict: &ToolVerdict) -> Value {
        let (decision, why) = match verdict {
            ToolVerdict::Allow => ("allow", "desk allows it"),
            ToolVerdict::Deny(why) => ("deny", why.as_str()),
        };
        let output = if self.hook_event_name == EventName::PreToolUse {
            json!({
                "hookEventName": "PreToolUse",
                "permissionDecision": decision,
                "permissionDecisionReason": why,
            })
        } else {
            json!({
                "hookEventName": "PermissionRequest",
                "decision": {"behavior": decision, "message": why},
            })
        };
        json!({ "hookSpecificOutput": output })
    }

    /// Updates the recorded state of the run with what this event says.
    pub fn apply(&self, state: &mut RunState) {
        state.reported_at = jiff::Timestamp::now();
        if !self.session_id.is_empty() {
            state.conversation.clone_from(&self.session_id);
        }
        if let Some(path) = &self.transcript_path {
            state.transcript = Some(path.clone());
        }
        let is_prompt = matches!(
            self.hook_event_name,
            EventName::UserPromptSubmit | EventName::Prompted
        );
        if is_prompt && prompts::is_typed(&self.prompt) {
            state.typed_at = Some(state.reported_at);
        }

        match self.hook_event_name {
            EventName::SessionStart if self.source == "compact" => state.compactions += 1,
            EventName::PostCompact => state.compactions += 1,
            EventName::SessionStart => state.phase = RunPhase::Idle,
            EventName::UserPromptSubmit => {
                state.phase = RunPhase::Working;
                // Qwen Code also sends this with no prompt, after each tool call.
                if !self.prompt.is_empty() {
                    state.turn_events += 1;
                    state.last_prompt = digest(self.prompt.trim().as_bytes());
                }
            }
            EventName::Stop | EventName::StopFailure => {
                state.phase = RunPhase::Idle;
                state.failure = self.error.as_str().map(Into::into);
                state.turn_events += 1;
            }
            EventName::Status => {
                state.phase = self.phase;
                state.failure = self.error.as_str().map(Into::into);
            }
            EventName::Declined => state.declined += 1,
            _ => {}
        }
    }
}
