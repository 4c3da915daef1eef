//! One turn, as a state machine: an agent's updates and the time in, outputs out.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::dialect;
use super::failures::AgentError;
use super::providers::Provider;
use super::tools::ToolCall;
use crate::protocol::agent::turn::{
    Ending, FailureClass, Note, ToolKind, ToolStatus, TurnResult, TurnStep, Usage,
};
use crate::protocol::text::excerpt;

/// With no sign from the agent, a call's arguments count as whole after this much quiet.
const ARGUMENTS_SETTLE: Duration = Duration::from_millis(1500);

const ASKING: &str = "permission_request";

/// A turn that says more than this is taken for a runaway.
const MAX_TEXT_BYTES: usize = 32 * 1024 * 1024;

/// A turn with more tool calls and notices than this is taken for a runaway.
const MAX_STEPS: usize = 10_000;

/// An update can follow the end of its call, so the newest finished calls are kept.
const KEPT_CALLS: usize = 64;

#[derive(Debug)]
pub enum Output {
    /// Show this step to whoever is watching.
    Show(TurnStep),
    /// Record this step in the transcript.
    Record(TurnStep),
    /// Save the files that this call names.
    Save(Box<ToolCall>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Voice {
    Text,
    Thinking,
}

impl Voice {
    fn step(self, text: String) -> TurnStep {
        match self {
            Self::Text => TurnStep::Text { text },
            Self::Thinking => TurnStep::Thinking { text },
        }
    }
}

#[derive(Debug)]
struct Tracked {
    id: String,
    call: ToolCall,
    is_shown: bool,
}

#[derive(Debug)]
pub struct Turn {
    dir: PathBuf,
    pub outputs: Vec<Output>,
    /// Text that the agent has sent, but that is not yet in the transcript.
    unrecorded: Option<(Voice, String)>,
    message_id: Option<String>,
    answer: String,
    /// The last thing that it said before a tool call.
    earlier_answer: String,
    /// The agent has announced an error, and this is what it has said of it.
    error: Option<String>,
    /// What one of the user's hooks said when it refused the prompt.
    block: Option<String>,
    steps: usize,
    pub background_tasks: usize,
    said_bytes: usize,
    calls: Vec<Tracked>,
    usage: Usage,
    /// CodeBuddy's requests of earlier turns, whose phases may still trickle in.
    earlier_requests: HashSet<String>,
    pub requests: HashSet<String>,
    has_worked: bool,
    /// The agent has said that it is done, ahead of its reply.
    pub went_idle: bool,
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
            error: None,
            block: None,
            steps: 0,
            background_tasks: 0,
            said_bytes: 0,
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
    pub fn is_opening(update: &Value) -> bool {
        let says_something = update["content"]["text"]
            .as_str()
            .is_some_and(|text| !text.trim().is_empty());
        match update["sessionUpdate"].as_str() {
            _ if dialect::notice(update).is_some() => false,
            Some("agent_message_chunk" | "agent_thought_chunk") => says_something,
            Some("tool_call") => true,
            _ => dialect::starts_own_turn(update),
        }
    }

    pub fn update(&mut self, update: &Value, now: Instant) {
        self.heard_at = now;
        if self.runaway().is_some() {
            return;
        } else if let Some(notice) = dialect::notice(update) {
            return self.note(&notice);
        } else if dialect::announces_error(update) {
            self.error.get_or_insert_default();
        }
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => self.say(Voice::Text, update),
            Some("agent_thought_chunk") => self.say(Voice::Thinking, update),
            Some("tool_call") => drop(self.call(update, now)),
            // An update can outlive its turn, and then names a call that we do not know.
            Some("tool_call_update") if update["title"].is_string() || self.knows(update) => {
                self.call(update, now);
            }
            Some("usage_update") => {
                (self.usage.context_used, self.usage.context_size) =
                    (update["used"].as_u64(), update["size"].as_u64());
            }
            _ => {}
        }
        if let Some(dialect::AgentPhase { is_idle, request }) = dialect::phase(update)
            && request.is_none_or(|request| !self.earlier_requests.contains(request))
        {
            let is_ours =
                request.is_none_or(|r| self.requests.is_empty() || self.requests.contains(r));
            self.went_idle = is_idle && self.has_worked && is_ours;
            self.has_worked |= !is_idle;
            self.requests
                .extend(request.filter(|_| !is_idle).map(str::to_owned));
        }
    }

    fn note(&mut self, notice: &str) {
        let text = excerpt(notice, 1000);
        if dialect::tells_of_block(notice) {
            self.block = Some(text.clone());
        }
        self.steps += 1;
        self.add(TurnStep::Note(Note::Notice { text }));
    }

    fn say(&mut self, voice: Voice, update: &Value) {
        if let Some(tokens) = dialect::tokens(update) {
            self.usage.add(&tokens);
        }
        let content = &update["content"];
        let text = content["text"]
            .as_str()
            .or(content["resource"]["text"].as_str())
            .or(content["uri"].as_str());
        let Some(text) = text.filter(|text| !text.is_empty()) else {
            return;
        };
        if let Some(error) = self.error.as_mut().filter(|_| voice == Voice::Text) {
            self.said_bytes += text.len();
            return *error += text;
        }
        self.show_calls(|_| true);
        let mut text = text.to_owned();
        if self
            .unrecorded
            .as_ref()
            .is_some_and(|(earlier, _)| *earlier != voice)
        {
            self.record_text();
        }
        if voice == Voice::Text {
            let id = update["messageId"].as_str().map(str::to_owned);
            if id.is_some()
                && self.message_id.is_some()
                && id != self.message_id
                && !self.answer.is_empty()
            {
                text.insert_str(0, "\n\n");
            }
            self.message_id = id.or(self.message_id.take());
            self.answer += &text;
        }
        self.said_bytes += text.len();
        self.unrecorded.get_or_insert((voice, String::new())).1 += &text;
        self.outputs.push(Output::Show(voice.step(text)));
    }

    fn record_text(&mut self) {
        self.outputs.extend(
            self.unrecorded
                .take()
                .map(|(voice, text)| Output::Record(voice.step(text))),
        );
    }

    /// Shows and records a step, after the text that came before it.
    pub fn add(&mut self, step: TurnStep) {
        self.record_text();
        self.outputs
            .extend([Output::Show(step.clone()), Output::Record(step)]);
    }

    fn knows(&self, update: &Value) -> bool {
        self.calls
            .iter()
            .any(|tracked| update["toolCallId"] == *tracked.id)
    }

    /// Like [`Self::call`], for the call in a permission request.
    pub fn asking(&mut self, call: &Value, now: Instant) -> ToolCall {
        let mut fields = call.as_object().cloned().unwrap_or_default();
        fields.insert("sessionUpdate".into(), ASKING.into());
        fields.remove("status");
        self.call(&fields.into(), now)
    }

    /// Merges what is said of a call, and returns the call as it stands.
    fn call(&mut self, update: &Value, now: Instant) -> ToolCall {
        let id = update["toolCallId"].as_str().unwrap_or_default();
        // An id may be used again. Only an update can be about a call that is over.
        let is_update = update["sessionUpdate"] == "tool_call_update";
        let is_it = |tracked: &Tracked| {
            tracked.id == id && (is_update || tracked.call.status == ToolStatus::Unfinished)
        };
        let known = self.calls.iter().rposition(is_it);
        let at = known.unwrap_or_else(|| {
            self.record_text();
            // What was said before a call was not the answer. Noting a plan is no such call.
            if update["kind"] != ToolKind::Think.to_string() && self.has_answer() {
                self.earlier_answer = std::mem::take(&mut self.answer);
            }
            self.steps += 1;
            self.forget_old_calls();
            self.calls.push(Tracked {
                id: id.to_owned(),
                call: ToolCall::new(now),
                is_shown: false,
            });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at].call;
        if call.status != ToolStatus::Unfinished {
            return call.clone();
        }
        call.merge(update, now);
        call.has_asked |= update["sessionUpdate"] == ASKING;
        let call = call.clone();
        if call.changes_files() {
            self.outputs.push(Output::Save(Box::new(call.clone())));
        }
        match call.status {
            ToolStatus::Unfinished => self.show_calls(|call| call.is_whole),
            _ => self.add(TurnStep::Tool(call.line(&self.dir))),
        }
        if call.status == ToolStatus::Completed && call.runs_in_background() {
            self.background_tasks += 1;
        }
        call
    }

    fn forget_old_calls(&mut self) {
        let excess = self.calls.len().saturating_sub(KEPT_CALLS);
        let is_over = |tracked: &mut Tracked| tracked.call.status != ToolStatus::Unfinished;
        self.calls.extract_if(..excess, is_over).for_each(drop);
    }

    fn show_calls(&mut self, is_whole: impl Fn(&ToolCall) -> bool) {
        for Tracked { call, is_shown, .. } in &mut self.calls {
            if !*is_shown && call.status == ToolStatus::Unfinished && is_whole(call) {
                (*is_shown, call.is_whole) = (true, true);
                self.outputs
                    .push(Output::Show(TurnStep::ToolStart(call.line(&self.dir))));
            }
        }
    }

    pub fn tick(&mut self, now: Instant) {
        self.show_calls(|call| now.duration_since(call.heard_at) >= ARGUMENTS_SETTLE);
    }

    /// Some agents never report again on a call that was denied.
    pub fn deny(&mut self, update: &Value, now: Instant) {
        self.call(
            &serde_json::json!({"sessionUpdate": "tool_call_update", "toolCallId": update["toolCallId"], "status": "failed"}),
            now,
        );
    }

    /// The call that has been running longest.
    pub fn open_call(&self) -> Option<&ToolCall> {
        let mut calls = self.calls.iter().map(|tracked| &tracked.call);
        calls.find(|call| call.status == ToolStatus::Unfinished)
    }

    /// Starts each open call's time anew, after it has waited for a person.
    pub fn restart_calls(&mut self, now: Instant) {
        self.calls
            .iter_mut()
            .for_each(|tracked| tracked.call.started_at = now);
    }

    /// How many shell commands have run to a good end. One that has failed may never have started.
    pub fn completed_commands(&self) -> u64 {
        let calls = self.calls.iter().map(|tracked| &tracked.call);
        calls
            .filter(|call| call.status == ToolStatus::Completed && call.shell_command().is_some())
            .count() as u64
    }

    pub fn tool_calls(&self) -> usize {
        self.calls.len()
    }

    /// Whether it has said anything that could be its answer.
    pub fn has_last_words(&self) -> bool {
        self.has_answer() || !self.earlier_answer.is_empty()
    }

    /// The failure of a turn that the agent has ended as if all were well.
    pub fn hidden_failure(&mut self, provider: &Provider) -> Option<Ending> {
        let blocked = |message| Ending::Failed {
            message,
            class: FailureClass::Blocked,
        };
        let answer = self.answer.trim();
        if let Some(error) = &self.error {
            let said = Some(error.trim()).filter(|said| !said.is_empty());
            Some(AgentError::saying(said.unwrap_or("it reported an error")).ending(provider))
        } else if dialect::is_api_error(answer) && !answer.contains('\n') {
            Some(AgentError::saying(std::mem::take(&mut self.answer).trim()).ending(provider))
        } else if dialect::is_block(answer) {
            Some(blocked(excerpt(&std::mem::take(&mut self.answer), 1000)))
        } else {
            self.block
                .clone()
                .filter(|_| !self.has_begun())
                .map(blocked)
        }
    }

    /// Removes an error from the answer. Some agents send an error as text before they report it,
    /// and that is not a partial answer.
    pub fn unsay(&mut self, error: &str) {
        let last = self
            .answer
            .trim_end()
            .rsplit("\n\n")
            .next()
            .unwrap_or_default();
        if error.contains(last.trim()) || last.contains("API Error: ") {
            self.answer
                .truncate(self.answer.trim_end().len() - last.len());
        }
    }

    pub fn has_answer(&self) -> bool {
        !self.answer.trim().is_empty()
    }

    /// Whether the agent has said or done anything.
    pub fn has_begun(&self) -> bool {
        self.said_bytes > 0 || !self.calls.is_empty()
    }

    pub fn runaway(&self) -> Option<Ending> {
        if self.said_bytes > MAX_TEXT_BYTES {
            return Some(Ending::failed("it said more than 32 MiB in one turn"));
        }
        (self.steps > MAX_STEPS)
            .then(|| Ending::failed("it made over 10,000 tool calls in one turn"))
    }

    /// Closes what is still open. `reply` is the agent's answer to the prompt, if it came.
    pub fn finish(&mut self, ending: Ending, reply: Option<&Value>) -> TurnResult {
        self.record_text();
        for Tracked { call, .. } in std::mem::take(&mut self.calls) {
            if call.status == ToolStatus::Unfinished {
                self.add(TurnStep::Tool(call.line(&self.dir)));
            }
        }
        let mut usage = self.usage;
        if let Some(Usage {
            input_tokens,
            output_tokens,
            total_tokens,
            ..
        }) = reply.and_then(dialect::tokens)
        {
            usage = Usage {
                input_tokens,
                output_tokens,
                total_tokens,
                ..usage
            };
        }
        let ended_in_tool =
            ending == Ending::Answered && !self.has_answer() && self.has_last_words();
        let answer = if ended_in_tool {
            &self.earlier_answer
        } else {
            &self.answer
        };
        TurnResult {
            ending,
            ended_in_tool,
            answer: answer
                .trim_start_matches(['\n', '\r'])
                .trim_end()
                .to_owned(),
            stop_reason: reply
                .and_then(|reply| reply["stopReason"].as_str())
                .map(str::to_owned),
            usage,
        }
    }
}

/// What the agent's answer to a prompt says of the turn.
pub fn ending_of(reply: &Value) -> Ending {
    match reply["stopReason"].as_str() {
        Some("end_turn") => Ending::Answered,
        Some("refusal") => Ending::Refusal,
        Some("max_tokens") => Ending::MaxTokens,
        Some("max_turn_requests") => Ending::MaxTurnRequests,
        Some("cancelled") => Ending::Cancelled,
        other => Ending::UnknownStop {
            reason: excerpt(other.unwrap_or("none given"), 100),
        },
    }
}
