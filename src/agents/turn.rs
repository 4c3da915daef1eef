//! Folds an agent's updates into the steps of one turn. This is a state machine with no I/O: it is
//! given the updates and the time, and its caller carries out the [`TurnOutput`]s.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::dialect::{self, AgentPhase};
use super::tool_call::ToolCall;
use crate::protocol::agent::turn::{
    Ending, Note, ToolKind, ToolStatus, TurnResult, TurnStep, Usage,
};
use crate::protocol::text::excerpt;

/// With no sign from the agent, a call's arguments count as complete after this much quiet.
const ARGUMENTS_QUIET: Duration = Duration::from_millis(1500);

/// The kind of update that desk makes up for the call in a permission request.
const PERMISSION_REQUEST: &str = "permission_request";

/// A turn that says more than this is taken for a runaway.
const MAX_TEXT_BYTES: usize = 32 * 1024 * 1024;

/// A turn with more tool calls and notices than this is taken for a runaway.
const MAX_STEPS: usize = 10_000;

/// An update can follow the end of its call, so the newest finished calls are kept.
const KEPT_CALLS: usize = 64;

#[derive(Debug)]
pub enum TurnOutput {
    /// Show this step to whoever is watching.
    Show(TurnStep),
    /// Record this step in the transcript.
    Record(TurnStep),
    /// Save the files that this call edits.
    SaveFiles(Box<ToolCall>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ChunkKind {
    Message,
    Thought,
}

impl ChunkKind {
    fn step(self, text: String) -> TurnStep {
        match self {
            Self::Message => TurnStep::Text { text },
            Self::Thought => TurnStep::Thinking { text },
        }
    }
}

#[derive(Debug)]
struct TrackedCall {
    id: String,
    call: ToolCall,
    /// Whether its start has been shown.
    is_shown: bool,
}

#[derive(Debug)]
pub struct Turn {
    dir: PathBuf,
    /// What the caller has yet to carry out, oldest first.
    pub outputs: Vec<TurnOutput>,
    /// Consecutive chunks of one kind, which are recorded as one step when something else follows.
    unrecorded: Option<(ChunkKind, String)>,
    /// The message that the last chunk belonged to. A change starts a new paragraph of the answer.
    message_id: Option<String>,
    /// What the agent has said since its last tool call.
    pub answer: String,
    /// The last thing that the agent said before a tool call.
    earlier_answer: String,
    /// Once the agent has announced an error, what it says is collected here, and is no answer.
    pub announced_error: Option<String>,
    /// What one of the user's hooks said when it refused the prompt.
    pub hook_refusal: Option<String>,
    /// How many tool calls and notices there have been.
    steps: usize,
    /// How many tool calls have left a task running.
    pub background_tasks: usize,
    text_bytes: usize,
    calls: Vec<TrackedCall>,
    usage: Usage,
    /// CodeBuddy's requests of earlier turns, whose phases may still trickle in.
    earlier_requests: HashSet<String>,
    /// CodeBuddy's requests of this turn.
    pub requests: HashSet<String>,
    /// Whether the agent has reported a phase other than idle.
    has_worked: bool,
    /// The agent has said that it is done, ahead of its reply.
    pub went_idle: bool,
    /// When the agent last sent an update, or had a permission request answered. Its silence is
    /// measured from here.
    pub heard_at: Instant,
}

impl Turn {
    pub fn new(dir: PathBuf, earlier_requests: HashSet<String>, now: Instant) -> Self {
        Self {
            dir,
            outputs: Vec::new(),
            unrecorded: None,
            message_id: None,
            answer: String::new(),
            earlier_answer: String::new(),
            announced_error: None,
            hook_refusal: None,
            steps: 0,
            background_tasks: 0,
            text_bytes: 0,
            calls: Vec::new(),
            usage: Usage::default(),
            earlier_requests,
            requests: HashSet::new(),
            has_worked: false,
            went_idle: false,
            heard_at: now,
        }
    }

    /// Whether `update`, arriving between turns, means that the agent has started one itself.
    pub fn is_started_by(update: &Value) -> bool {
        if dialect::notice(update).is_some() {
            return false;
        }
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk" | "agent_thought_chunk") => {
                let text = update["content"]["text"].as_str().unwrap_or_default();
                !text.trim().is_empty()
            }
            Some("tool_call") => true,
            _ => dialect::starts_own_turn(update),
        }
    }

    pub fn update(&mut self, update: &Value, now: Instant) {
        self.heard_at = now;
        if self.has_said_too_much() || self.has_too_many_steps() {
            return;
        }
        if let Some(notice) = dialect::notice(update) {
            self.add_notice(&notice);
            return;
        }
        if dialect::announces_error(update) {
            self.announced_error.get_or_insert_default();
        }

        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => self.add_chunk(ChunkKind::Message, update),
            Some("agent_thought_chunk") => self.add_chunk(ChunkKind::Thought, update),
            Some("tool_call") => {
                self.update_call(update, now);
            }
            // An update can outlive its turn, and then names a call that this turn does not know.
            Some("tool_call_update") if update["title"].is_string() || self.knows_call(update) => {
                self.update_call(update, now);
            }
            Some("usage_update") => {
                self.usage.context_used = update["used"].as_u64();
                self.usage.context_size = update["size"].as_u64();
            }
            _ => {}
        }
        if let Some(phase) = dialect::phase(update) {
            self.track_phase(&phase);
        }
    }

    fn track_phase(&mut self, phase: &AgentPhase<'_>) {
        if let Some(request) = phase.request
            && self.earlier_requests.contains(request)
        {
            return;
        }

        if phase.is_idle {
            // An "idle" from before the agent has started work does not end the turn.
            let is_of_this_turn = phase
                .request
                .is_none_or(|request| self.requests.is_empty() || self.requests.contains(request));
            self.went_idle = self.has_worked && is_of_this_turn;
        } else {
            self.went_idle = false;
            self.has_worked = true;
            if let Some(request) = phase.request {
                self.requests.insert(request.to_owned());
            }
        }
    }

    fn add_notice(&mut self, notice: &str) {
        let text = excerpt(notice, 1000);
        if dialect::is_hook_refusal_notice(notice) {
            self.hook_refusal = Some(text.clone());
        }
        self.steps += 1;
        self.add(TurnStep::Note(Note::Notice { text }));
    }

    fn add_chunk(&mut self, kind: ChunkKind, update: &Value) {
        if let Some(tokens) = dialect::tokens(update) {
            self.usage.add(&tokens);
        }
        let text = chunk_text(update);
        if text.is_empty() {
            return;
        }
        if kind == ChunkKind::Message
            && let Some(error) = &mut self.announced_error
        {
            self.text_bytes += text.len();
            error.push_str(text);
            return;
        }

        // The agent has moved on to text, so its open calls have all their arguments.
        self.show_started_calls(|_| true);
        if let Some((unrecorded_kind, _)) = &self.unrecorded
            && *unrecorded_kind != kind
        {
            self.record_text();
        }

        let mut text = text.to_owned();
        if kind == ChunkKind::Message {
            let is_new_message = self.track_message_id(update);
            if is_new_message && !self.answer.is_empty() {
                text.insert_str(0, "\n\n");
            }
            self.answer += &text;
        }
        self.text_bytes += text.len();
        let (_, unrecorded) = self.unrecorded.get_or_insert((kind, String::new()));
        unrecorded.push_str(&text);
        self.outputs.push(TurnOutput::Show(kind.step(text)));
    }

    /// Returns whether a chunk names another message than the chunks before it did.
    fn track_message_id(&mut self, update: &Value) -> bool {
        let Some(id) = update["messageId"].as_str() else {
            return false;
        };
        let previous = self.message_id.replace(id.to_owned());
        previous.is_some_and(|previous| previous != id)
    }

    fn record_text(&mut self) {
        if let Some((kind, text)) = self.unrecorded.take() {
            self.outputs.push(TurnOutput::Record(kind.step(text)));
        }
    }

    /// Shows and records a step, after the text that came before it.
    pub fn add(&mut self, step: TurnStep) {
        self.record_text();
        self.outputs.push(TurnOutput::Show(step.clone()));
        self.outputs.push(TurnOutput::Record(step));
    }

    fn knows_call(&self, update: &Value) -> bool {
        self.calls
            .iter()
            .any(|tracked| update["toolCallId"] == *tracked.id)
    }

    /// Merges the call in a permission request, and returns all that is known of it.
    pub fn call_asks_permission(&mut self, call: &Value, now: Instant) -> ToolCall {
        let mut update = call.as_object().cloned().unwrap_or_default();
        update.insert("sessionUpdate".into(), PERMISSION_REQUEST.into());
        update.remove("status");
        self.update_call(&update.into(), now)
    }

    /// Marks a denied call as failed, because some agents never report on it again.
    pub fn fail_call(&mut self, call: &Value, now: Instant) {
        let update = json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": call["toolCallId"],
            "status": "failed",
        });
        self.update_call(&update, now);
    }

    /// Merges an update into its call, and returns all that is known of the call.
    fn update_call(&mut self, update: &Value, now: Instant) -> ToolCall {
        let index = match self.find_call(update) {
            Some(index) => index,
            None => self.start_call(update, now),
        };
        let call = &mut self.calls[index].call;
        if !call.is_open() {
            return call.clone();
        }
        call.merge(update, now);
        call.has_asked |= update["sessionUpdate"] == PERMISSION_REQUEST;
        let call = call.clone();

        if call.changes_files() {
            self.outputs
                .push(TurnOutput::SaveFiles(Box::new(call.clone())));
        }
        if call.is_open() {
            self.show_started_calls(|call| call.has_all_arguments);
        } else {
            self.add(TurnStep::Tool(call.summary(&self.dir)));
        }
        if call.status == ToolStatus::Completed && call.runs_in_background() {
            self.background_tasks += 1;
        }
        call
    }

    /// An id may be used again, so only a `tool_call_update` can be about a call that is over.
    fn find_call(&self, update: &Value) -> Option<usize> {
        let id = call_id(update);
        let may_be_over = update["sessionUpdate"] == "tool_call_update";
        self.calls
            .iter()
            .rposition(|tracked| tracked.id == id && (may_be_over || tracked.call.is_open()))
    }

    /// Starts to track a call, and returns its index.
    fn start_call(&mut self, update: &Value, now: Instant) -> usize {
        self.record_text();
        // What was said before a call was not the answer, unless the call only notes a plan.
        let notes_plan = update["kind"] == ToolKind::Think.to_string();
        if !notes_plan && self.has_answer() {
            self.earlier_answer = std::mem::take(&mut self.answer);
        }

        self.steps += 1;
        self.forget_old_calls();
        self.calls.push(TrackedCall {
            id: call_id(update).to_owned(),
            call: ToolCall::new(now),
            is_shown: false,
        });
        self.calls.len() - 1
    }

    fn forget_old_calls(&mut self) {
        let first_kept = self.calls.len().saturating_sub(KEPT_CALLS);
        let mut index = 0;
        self.calls.retain(|tracked| {
            let is_recent = index >= first_kept;
            index += 1;
            is_recent || tracked.call.is_open()
        });
    }

    /// Shows the start of each open call whose arguments are complete, once.
    fn show_started_calls(&mut self, has_all_arguments: impl Fn(&ToolCall) -> bool) {
        for TrackedCall { call, is_shown, .. } in &mut self.calls {
            if !*is_shown && call.is_open() && has_all_arguments(call) {
                *is_shown = true;
                call.has_all_arguments = true;
                let step = TurnStep::ToolStart(call.summary(&self.dir));
                self.outputs.push(TurnOutput::Show(step));
            }
        }
    }

    /// Shows the start of calls whose arguments have stopped arriving.
    pub fn tick(&mut self, now: Instant) {
        self.show_started_calls(|call| now.duration_since(call.heard_at) >= ARGUMENTS_QUIET);
    }

    pub fn oldest_open_call(&self) -> Option<&ToolCall> {
        let mut calls = self.calls.iter().map(|tracked| &tracked.call);
        calls.find(|call| call.is_open())
    }

    pub fn restart_call_timers(&mut self, now: Instant) {
        for tracked in &mut self.calls {
            tracked.call.started_at = now;
        }
    }

    /// How many shell commands have succeeded. One that has failed may never have started.
    pub fn completed_commands(&self) -> u64 {
        let calls = self.calls.iter().map(|tracked| &tracked.call);
        calls
            .filter(|call| call.status == ToolStatus::Completed && call.shell_command().is_some())
            .count() as u64
    }

    pub fn tool_calls(&self) -> usize {
        self.calls.len()
    }

    /// Whether the agent has said anything since its last tool call.
    pub fn has_answer(&self) -> bool {
        !self.answer.trim().is_empty()
    }

    /// Whether the agent has said anything that could be its answer, even before a tool call.
    pub fn has_possible_answer(&self) -> bool {
        self.has_answer() || !self.earlier_answer.is_empty()
    }

    /// Whether the agent has said or done anything.
    pub fn has_begun(&self) -> bool {
        self.text_bytes > 0 || !self.calls.is_empty()
    }

    pub fn has_said_too_much(&self) -> bool {
        self.text_bytes > MAX_TEXT_BYTES
    }

    pub fn has_too_many_steps(&self) -> bool {
        self.steps > MAX_STEPS
    }

    /// Some agents send an error as text before they report it, and that is not a partial answer.
    pub fn remove_error_from_answer(&mut self, error: &str) {
        let answer = self.answer.trim_end();
        let last_paragraph = answer.rsplit("\n\n").next().unwrap_or_default();
        if error.contains(last_paragraph.trim()) || last_paragraph.contains("API Error: ") {
            self.answer.truncate(answer.len() - last_paragraph.len());
        }
    }

    /// Closes what is still open. `reply` is the agent's reply to the prompt, if it came.
    pub fn finish(&mut self, ending: Ending, reply: Option<&Value>) -> TurnResult {
        self.record_text();
        for TrackedCall { call, .. } in std::mem::take(&mut self.calls) {
            if call.is_open() {
                self.add(TurnStep::Tool(call.summary(&self.dir)));
            }
        }

        let mut usage = self.usage;
        if let Some(reported) = reply.and_then(dialect::tokens) {
            usage.input_tokens = reported.input_tokens;
            usage.output_tokens = reported.output_tokens;
            usage.total_tokens = reported.total_tokens;
        }

        let ended_in_tool =
            ending == Ending::Answered && !self.has_answer() && self.has_possible_answer();
        let answer = if ended_in_tool {
            &self.earlier_answer
        } else {
            &self.answer
        };
        let answer = answer.trim_start_matches(['\n', '\r']).trim_end();
        let stop_reason = reply.and_then(|reply| reply["stopReason"].as_str());
        TurnResult {
            has_not_begun: !self.has_begun(),
            ending,
            ended_in_tool,
            answer: answer.to_owned(),
            stop_reason: stop_reason.map(str::to_owned),
            usage,
        }
    }
}

fn call_id(update: &Value) -> &str {
    update["toolCallId"].as_str().unwrap_or_default()
}

/// A chunk holds text, an embedded resource or a link.
fn chunk_text(update: &Value) -> &str {
    let content = &update["content"];
    content["text"]
        .as_str()
        .or(content["resource"]["text"].as_str())
        .or(content["uri"].as_str())
        .unwrap_or_default()
}
