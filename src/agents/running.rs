//! The I/O of a turn that is under way: it shows and records the steps, steers, and bills.
//!
//! The loops that drive a [`RunningTurn`] are in `turn_end`.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::edits::OpenEdits;
use super::inbox::Incoming;
use super::limits::TurnLimits;
use super::permissions::Permissions;
use super::plan::AgentPlan;
use super::prompt;
use super::session::LiveSession;
use super::spending::TurnSpending;
use super::turn::{Turn, TurnOutput};
use crate::error::Result;
use crate::protocol::ChannelName;
use crate::protocol::agent::turn::{Ending, Note, TurnResult, TurnStep};
use crate::protocol::text::excerpt;
use crate::store::{Home, Stalled, Steering, Summary, Ticket, Transcript};

/// The operator is told of a tool call that takes this long, or half of its timeout.
const STALLED_AFTER: Duration = Duration::from_secs(15 * 60);

pub struct RunningTurn<'a> {
    pub home: &'a Home,
    pub plan: &'a AgentPlan,
    pub limits: &'a TurnLimits<'a>,
    pub session: &'a mut LiveSession,
    pub transcript: &'a Transcript,
    pub summary: &'a mut Summary,
    pub turn: Turn,
    pub permissions: Permissions,
    /// What the turn has cost so far, if the agent reports costs.
    pub cost: Option<f64>,
    /// The channel that pays for the turn.
    pub channel: Option<ChannelName>,
    /// The prompt's size, from which tokens are estimated if the agent counts none.
    pub prompt_bytes: usize,
    /// How many commands had entered the agent's sandbox when the turn began.
    pub sandbox_reports_before: u64,
    pub edits: OpenEdits,
    /// The start of the slow tool call that the operator has been told of.
    pub reported_slow_call: Option<Instant>,
    pub cancellation: Option<TurnCancellation>,
}

/// desk has asked the agent to stop its turn.
pub struct TurnCancellation {
    pub reason: Ending,
    pub at: Instant,
}

/// A tool call that has been running for long enough to tell the operator.
pub struct SlowCall {
    pub started_at: Instant,
    pub target: String,
}

/// Text that was offered to the agent in the middle of its turn.
pub struct SteeringAttempt {
    ticket: Ticket,
    text: String,
    is_injected: bool,
}

impl RunningTurn<'_> {
    pub fn receive(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Permission { params, responder } => {
                self.permissions.receive(&mut self.turn, params, *responder);
            }
            Incoming::Update { update, .. } => {
                if let Some(increase) = self.session.apply_update(&update, self.summary) {
                    *self.cost.get_or_insert(0.0) += increase;
                }
                self.turn.update(&update, Instant::now());
            }
        }
    }

    /// Carries out the turn's outputs, and only then answers its permission requests. So a file is
    /// saved before the agent may edit it.
    pub fn flush(&mut self) {
        for output in std::mem::take(&mut self.turn.outputs) {
            let done = match output {
                TurnOutput::Show(step) => self.show(step),
                TurnOutput::Record(step) => self.transcript.record(&step),
                TurnOutput::SaveFiles(call) => {
                    let dir = &self.plan.named.dir;
                    self.edits.track(self.transcript, &call, dir)
                }
            };
            self.home.or_report(done);
        }
        self.permissions.send_replies();
    }

    /// Shows a step to the caller. If the step is recorded only later, those who follow the
    /// transcript are shown it now too.
    fn show(&self, step: TurnStep) -> Result<()> {
        let shown = match step {
            TurnStep::Text { .. } | TurnStep::Thinking { .. } | TurnStep::ToolStart(_) => {
                self.transcript.show(&step)
            }
            _ => Ok(()),
        };
        self.limits.show(step);
        shown
    }

    /// Returns the slow tool call, if there is one, and tells the operator when that changes.
    pub fn track_slow_call(&mut self) -> Option<SlowCall> {
        // Time spent waiting for a person does not count against a call.
        if self.permissions.is_waiting() {
            self.turn.restart_call_timers(Instant::now());
        }

        let slow_call = self.slow_call();
        let started_at = slow_call.as_ref().map(|call| call.started_at);
        if started_at != self.reported_slow_call {
            self.reported_slow_call = started_at;
            let stalled = slow_call.as_ref().map(|call| self.report_stall(call));
            let saved = self.limits.turns.set_stalled(stalled.as_ref());
            self.home.or_report(saved);
        }
        slow_call
    }

    fn slow_call(&self) -> Option<SlowCall> {
        let call = self.turn.oldest_open_call()?;
        let threshold = STALLED_AFTER.min(self.limits.tool_timeout / 2);
        if call.started_at.elapsed() < threshold {
            return None;
        }
        Some(SlowCall {
            started_at: call.started_at,
            target: excerpt(&call.target(&self.plan.named.dir), 200),
        })
    }

    /// Adds a note of the slow call to the turn, and returns what the agent's status is to show.
    fn report_stall(&mut self, call: &SlowCall) -> Stalled {
        let age = call.started_at.elapsed();
        self.turn.add(TurnStep::Note(Note::Stalled {
            tool: call.target.clone(),
            seconds: age.as_secs(),
        }));

        let now = Timestamp::now();
        Stalled {
            tool: call.target.clone(),
            since: now.checked_sub(age).unwrap_or(now),
        }
    }

    /// Takes the next request to steer, and sends it if the agent can be steered. Pass the future's
    /// output to [`Self::finish_steering`].
    pub fn start_steering(&self) -> Option<impl Future<Output = SteeringAttempt> + use<>> {
        let taken = self.limits.turns.take_steering();
        let (ticket, text) = self.home.or_report(taken).flatten()?;

        let can_steer = self.session.capabilities.steering && self.cancellation.is_none();
        let reply = can_steer.then(|| {
            let params = json!({
                "sessionId": self.session.remote.id,
                "prompt": prompt::message_blocks(&text, &[], &self.plan.provider.facts),
                "_meta": {"steering": {"idleBehavior": "promptRequired"}},
            });
            self.session.process.request("_session/steering", params)
        });

        Some(async move {
            let is_injected = match reply {
                Some(reply) => reply
                    .await
                    .is_ok_and(|reply| reply["outcome"] == "injected"),
                None => false,
            };
            SteeringAttempt {
                ticket,
                text,
                is_injected,
            }
        })
    }

    pub fn finish_steering(&mut self, attempt: SteeringAttempt) {
        let state = if attempt.is_injected {
            self.turn.add(TurnStep::Steer { text: attempt.text });
            self.flush();
            Steering::Injected
        } else {
            Steering::Declined
        };
        let turns = self.limits.turns;
        turns.advance(&attempt.ticket, Steering::Taken, state);
    }

    /// Closes all that is still open, records what the turn spent, and returns its result.
    pub fn finish(&mut self, ending: Ending, reply: Option<&Value>) -> TurnResult {
        self.permissions.cancel(&mut self.turn);
        let tool_calls = self.turn.tool_calls();
        let has_reached_agent = self.turn.has_begun() || reply.is_some();

        let mut result = self.turn.finish(ending, reply);
        self.flush();
        self.home.or_report(self.edits.close(self.transcript));
        let requests = std::mem::take(&mut self.turn.requests);
        self.session.earlier_requests.extend(requests);

        result.usage.cost = self.cost;
        result.usage.partial = self.plan.provider.facts.counts_last_call_only && tool_calls > 0;
        if has_reached_agent {
            let spending = TurnSpending {
                agent: &self.plan.named.name,
                channel: self.channel.as_ref(),
                result: &result,
                currency: self.summary.currency.as_ref(),
                prompt_bytes: self.prompt_bytes,
                tool_calls,
            };
            self.home.or_report(spending.record(self.home));
        }
        result
    }
}
