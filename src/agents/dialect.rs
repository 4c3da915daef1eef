//! Signals that only some agents send. Each is recognised by its shape, not by who sent it.

use jiff::Timestamp;
use serde_json::Value;

use crate::protocol::agent::turn::Usage;

/// A field of `_meta`, bare or in CodeBuddy's namespace.
fn meta<'a>(update: &'a Value, key: &str) -> &'a Value {
    let meta = &update["_meta"];
    let places = [
        &meta[key],
        &meta[format!("codebuddy.ai/{key}")],
        &meta["codebuddy.ai"][key],
    ];
    places
        .into_iter()
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

/// What CodeBuddy says that it is doing. It replies to a prompt seconds after its turn is over, but
/// reports the idle phase at once, so desk can end the turn sooner.
pub struct AgentPhase<'a> {
    pub is_idle: bool,
    /// CodeBuddy's id for the request that the phase belongs to.
    pub request: Option<&'a str>,
}

pub fn phase(update: &Value) -> Option<AgentPhase<'_>> {
    let phase = meta(update, "agentPhase");
    let name = phase.as_str().or(phase["phase"].as_str())?;
    let request = meta(update, "requestId")
        .as_str()
        .or(phase["requestId"].as_str());
    Some(AgentPhase {
        is_idle: name == "idle",
        request,
    })
}

/// CodeBuddy streams a call's arguments, and marks when they are complete.
pub fn marks_arguments_complete(update: &Value) -> bool {
    *meta(update, "toolArgumentsComplete") == true
}

/// CodeBuddy announces a turn that it starts itself.
pub fn starts_own_turn(update: &Value) -> bool {
    let signs = [meta(update, "unsolicitedTurn"), &update["unsolicitedTurn"]];
    signs.iter().any(|sign| !sign.is_null() && **sign != false)
}

/// CodeBuddy, Claude and Codex each signal the end of a turn that no prompt is waiting for.
pub fn ends_own_turn(update: &Value) -> bool {
    let kind = &update["sessionUpdate"];
    let meta = &update["_meta"];
    let by_codebuddy = kind == "session_end";
    let by_claude = kind == "usage_update" && !meta["_claude/origin"].is_null();
    let by_codex = meta["codex"]["threadStatus"]["type"] == "idle";
    by_codebuddy || by_claude || by_codex
}

/// Whether a tool call's title is the shell command that it runs. Gemini sends no arguments, so the
/// title is the only place to find the command. Its call ids start with the tool's name.
pub fn is_titled_by_command(update: &Value) -> bool {
    update["toolCallId"]
        .as_str()
        .is_some_and(|id| id.starts_with("run_shell_command__"))
}

/// Codex sends a command's output in pieces.
pub fn terminal_output(update: &Value) -> Option<&str> {
    let delta = meta(update, "terminal_output_delta");
    delta.as_str().or(delta["data"].as_str())
}

pub fn exit_code(update: &Value) -> Option<i64> {
    meta(update, "terminal_exit")["exit_code"]
        .as_i64()
        .or(update["rawOutput"]["exit_code"].as_i64())
}

/// The token counts in a message. Most agents put them in their reply to the prompt. Qwen puts them
/// in an update that has no text.
pub fn tokens(message: &Value) -> Option<Usage> {
    let usage = [&message["usage"], meta(message, "usage")]
        .into_iter()
        .find(|usage| usage.is_object())?;
    let count = |name: &str| usage[name].as_u64().unwrap_or_default();
    let input_tokens = count("inputTokens");
    let output_tokens = count("outputTokens");
    let total_tokens = count("totalTokens").max(input_tokens.saturating_add(output_tokens));
    Some(Usage {
        input_tokens,
        output_tokens,
        total_tokens,
        ..Usage::default()
    })
}

/// When the model's API fails, Codex first sends this status. It then sends the error's text as if
/// that were its answer.
pub fn announces_error(update: &Value) -> bool {
    update["_meta"]["codex"]["threadStatus"]["type"] == "systemError"
}

/// CodeBuddy replies as usual to a prompt that has failed, and puts the error here.
pub fn error_in_reply(reply: &Value) -> Option<&str> {
    meta(reply, "errorMessage")
        .as_str()
        .filter(|message| !message.trim().is_empty())
}

/// When a limit ends, as Claude gives it in the `data` of its error: in ISO 8601, or in seconds.
pub fn reset_time(data: &Value) -> Option<Timestamp> {
    let places = [&data["resetsAt"], &data["rateLimit"]["resetsAt"]];
    places.into_iter().find_map(|value| match value {
        Value::String(text) => text.parse().ok(),
        _ => Timestamp::from_second(value.as_i64()?).ok(),
    })
}

/// A warning of the provider's own. Claude marks one that it sends as part of the answer.
pub fn notice(update: &Value) -> Option<String> {
    if update["_meta"]["claudeCode"]["kind"] == "informational" {
        return update["content"]["text"].as_str().map(str::to_owned);
    }
    if update["sessionUpdate"] != "notice" {
        return None;
    }
    let fields = [&update["title"], &update["description"]];
    let parts: Vec<&str> = fields.into_iter().filter_map(Value::as_str).collect();
    Some(parts.join(": "))
}

/// Whether a notice says that one of the user's hooks refused the prompt.
pub fn is_hook_refusal_notice(notice: &str) -> bool {
    const PHRASES: [&str; 4] = [
        "blocked by hook",
        "stopped by hook",
        "hook blocked",
        "hook stopped",
    ];
    PHRASES.iter().any(|phrase| notice.contains(phrase))
}

/// Whether an answer is Qwen's report that a hook refused the prompt.
pub fn is_hook_refusal_answer(answer: &str) -> bool {
    answer.starts_with("✗ **UserPromptSubmit blocked**")
}

/// Some versions of Qwen and Claude give an error of the model's API in place of an answer.
pub fn is_api_error(answer: &str) -> bool {
    answer.trim_start_matches('[').starts_with("API Error: ")
}

/// Qwen titles a call to an MCP server with its arguments, and names the tool here.
pub fn mcp_tool(update: &Value) -> Option<&str> {
    meta(update, "toolName")
        .as_str()
        .filter(|name| name.starts_with("mcp__"))
}

/// Whether a call's arguments ask for it to go on after the turn.
pub fn runs_in_background(input: &Value) -> bool {
    input["run_in_background"] == true
}
