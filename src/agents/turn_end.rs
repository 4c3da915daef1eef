//! Decides when a headless agent's turn has ended, and with which [`Ending`].
//!
//! A turn is one prompt, and all that the agent does until it has answered. desk sends the prompt
//! as the JSON-RPC request `session/prompt`. The agent streams its text and tool calls as updates,
//! and replies to the request last. The reply alone is not enough to go by, because agents also
//! crash, hang, reply late, and report errors as if they were answers.
//!
//! # A turn that desk prompted
//!
//! [`RunningTurn::run_prompted`] ends it in one of these ways:
//!
//! 1. **The agent replies** to `session/prompt`. This is the usual way. The reply's stop reason
//!    gives `Answered`, `Refusal`, `MaxTokens`, `MaxTurnRequests`, `Cancelled` or `UnknownStop`.
//! 2. **The agent goes idle** after it has answered, which gives `Answered`. CodeBuddy does this
//!    seconds before it replies. The next prompt waits for the late reply.
//! 3. **The agent replies with an error**, which gives `Failed` or `SignedOut`.
//! 4. **Its process exits**, which gives `Crashed`.
//! 5. **desk cancels the turn.** The turn then ends with the agent's reply, or else after
//!    [`CANCEL_GRACE`], when the process is killed. Either way, the ending is desk's reason:
//!    - `Cancelled`: the operator asked to stop, the caller has gone, or the host is shutting down.
//!    - `TimedOut`: the whole turn is past its timeout.
//!    - `Silent`: the agent has sent nothing for too long, with no tool call or permission request
//!      open.
//!    - `Failed`: the agent has said too much, or made too many tool calls.
//!    - `ToolTimedOut`: one tool call is past its timeout.
//! 6. **A command may have run outside the sandbox.** The process is killed at once. In a
//!    prompted turn, this reason replaces any other.
//!
//! An ending that looks like success is then corrected. It becomes `Failed` or `SignedOut` if the
//! agent reported an error as if it were its answer, `Denied` if a permission request was denied,
//! and `Empty` if the agent said nothing.
//!
//! # A turn that the agent started itself
//!
//! An agent does this when work that it left in the background finishes. There is no request, and
//! so no reply. [`RunningTurn::run_unprompted`] ends the turn in the ways 4 to 6, or in these:
//!
//! 7. **The agent signals the end** in an update.
//! 8. **The agent is quiet** for [`OWN_TURN_QUIET`], unless it announced the turn's start and so
//!    will signal its end too.
//!
//! # A turn whose prompt is never sent
//!
//! 9. **It is cancelled or times out** while it waits for a session, or for the turn lock, which
//!    lets an agent take only one turn at a time.
//! 10. **The agent cannot be started or configured.** The step that fails gives the ending.
//!
//! # What does not end a turn
//!
//! Two interruptions do not end a turn at first, because the runner sends the prompt again, up to
//! [`MAX_RERUNS`] times: desk killed the process to stop another agent, or the process lost the
//! session before the agent had said or done anything. A session that is too long for its model is
//! replaced once in a turn.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::Value;
use tokio::time::{MissedTickBehavior, interval, interval_at, sleep, timeout};

use super::dialect;
use super::failures::AgentError;
use super::inbox::Incoming;
use super::interruption::Interruption;
use super::limits::{TICK, TurnLimits};
use super::process::{RpcFailure, RpcReply};
use super::running::{RunningTurn, TurnCancellation};
use crate::protocol::agent::turn::{Decider, Ending, FailureClass, Note, TurnStep};
use crate::protocol::text::excerpt;

/// How long a cancelled turn has to end before its process is killed. With the kill, a stop takes
/// under 5 s.
pub const CANCEL_GRACE: Duration = Duration::from_secs(4);

/// How often a turn runs again after it has lost its process or its session.
pub const MAX_RERUNS: usize = 2;

/// An agent that does not signal the end of its own turn has ended it after this much quiet.
const OWN_TURN_QUIET: Duration = Duration::from_secs(3);

/// How a prompted turn ended.
pub struct EndOfTurn {
    pub ending: Ending,
    /// The agent's reply to `session/prompt`, if it came.
    pub reply: Option<Value>,
}

impl EndOfTurn {
    fn without_reply(ending: Ending) -> Self {
        Self {
            ending,
            reply: None,
        }
    }
}

impl RunningTurn<'_> {
    /// Runs a prompted turn to its end. `command` is the prompt's slash command, if it is one.
    pub async fn run_prompted(
        &mut self,
        reply: RpcReply,
        command: Option<&str>,
    ) -> Result<EndOfTurn, Interruption> {
        let EndOfTurn { ending, reply } = match self.wait_for_end(reply).await {
            Ok(end) => end,
            Err(Interruption::Ended(ending)) => EndOfTurn::without_reply(ending),
            // A second run would repeat what the agent has already done.
            Err(Interruption::SessionLost(ending)) if self.turn.has_begun() => {
                EndOfTurn::without_reply(ending)
            }
            Err(interruption) => return Err(interruption),
        };

        let ending = match self.kill_if_outside_sandbox() {
            Some(bypass) => bypass,
            None => self.correct_success(ending, command),
        };
        Ok(EndOfTurn { ending, reply })
    }

    /// Handles the agent's messages until it replies or goes idle, or desk kills it.
    async fn wait_for_end(&mut self, mut reply: RpcReply) -> Result<EndOfTurn, Interruption> {
        let mut ticks = interval_at((Instant::now() + TICK).into(), TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Steering passes a message from the user into the turn. These attempts await their
        // replies.
        let mut steering = FuturesUnordered::new();

        let replied = loop {
            self.flush();
            if self.turn.went_idle && self.turn.has_answer() && self.cancellation.is_none() {
                if let Some(replied) = (&mut reply).now_or_never() {
                    break replied;
                }
                self.session.late_reply = Some(reply);
                let ending = self.hidden_failure().unwrap_or(Ending::Answered);
                return Ok(EndOfTurn::without_reply(ending));
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    if let Some(ending) = self.tick() {
                        return Ok(EndOfTurn::without_reply(ending));
                    }
                    steering.extend(self.start_steering());
                }
                Some(attempt) = steering.next() => self.finish_steering(attempt),
                // Updates are handled before the reply, so that none sent before it is missed.
                Some(incoming) = self.session.inbox.recv() => self.receive(incoming),
                replied = &mut reply => break replied,
            }
        };

        // Updates and replies travel separately, so an earlier update may arrive after the reply.
        while let Ok(incoming) = self.session.inbox.try_recv() {
            self.receive(incoming);
        }
        while let Ok(Some(attempt)) = timeout(CANCEL_GRACE, steering.next()).await {
            self.finish_steering(attempt);
        }
        self.end_with_reply(replied)
    }

    fn end_with_reply(
        &mut self,
        replied: Result<Value, RpcFailure>,
    ) -> Result<EndOfTurn, Interruption> {
        if let Some(cancellation) = &self.cancellation {
            return Ok(EndOfTurn {
                ending: cancellation.reason.clone(),
                reply: replied.ok(),
            });
        }

        match replied {
            Ok(reply) => {
                let runaway = self.runaway();
                let hidden_failure = self.hidden_failure();
                let reported = dialect::error_in_reply(&reply)
                    .map(|message| AgentError::saying(message).ending(&self.plan.provider));
                let failure = runaway.or(reported).or(hidden_failure);
                Ok(EndOfTurn {
                    ending: failure.unwrap_or_else(|| ending_of_stop_reason(&reply)),
                    reply: Some(reply),
                })
            }
            Err(failure) => {
                if let RpcFailure::Refused(error) = &failure {
                    self.turn.remove_error_from_answer(&error.message);
                }
                Err(Interruption::from_failure(failure, &self.plan.provider))
            }
        }
    }

    /// Runs a turn that the agent started itself, with the message `first`, to its end.
    pub async fn run_unprompted(&mut self, first: Incoming) -> Ending {
        let will_signal_end = first.update().is_some_and(dialect::starts_own_turn);
        self.receive(first);

        let mut ticks = interval(TICK);
        loop {
            self.flush();
            let is_over = tokio::select! {
                _ = ticks.tick() => {
                    let is_quiet = self.has_been_quiet_for(OWN_TURN_QUIET);
                    if let Some(attempt) = self.start_steering() {
                        self.finish_steering(attempt.await);
                    }
                    if let Some(ending) = self.tick() {
                        return ending;
                    }
                    is_quiet && !will_signal_end
                }
                incoming = self.session.inbox.recv() => {
                    let Some(incoming) = incoming else {
                        return self.session.process.exited().await.ending;
                    };
                    let signals_end = incoming.update().is_some_and(dialect::ends_own_turn);
                    self.receive(incoming);
                    signals_end
                }
            };
            if is_over {
                break;
            }
        }

        match &self.cancellation {
            Some(cancellation) => cancellation.reason.clone(),
            None => self.hidden_failure().unwrap_or(Ending::Answered),
        }
    }

    /// Cancels the turn if there is a reason to. Returns an ending only if it has killed the
    /// process, since a cancelled turn goes on until the agent replies.
    fn tick(&mut self) -> Option<Ending> {
        self.turn.tick(Instant::now());
        self.permissions.poll(&mut self.turn);

        if let Some(bypass) = self.kill_if_outside_sandbox() {
            return Some(bypass);
        }
        if let Some(cancellation) = &self.cancellation {
            if cancellation.at.elapsed() < CANCEL_GRACE {
                return None;
            }
            self.session.process.kill();
            return Some(cancellation.reason.clone());
        }
        if let Some(reason) = self.reason_to_cancel() {
            self.session.process.cancel(&self.session.remote.id);
            self.permissions.cancel(&mut self.turn);
            self.cancellation = Some(TurnCancellation {
                reason,
                at: Instant::now(),
            });
        }
        None
    }

    fn reason_to_cancel(&mut self) -> Option<Ending> {
        exceeded_limit(self.limits, self.quiet_since())
            .or_else(|| self.runaway())
            .or_else(|| self.tool_timed_out())
    }

    /// When the agent was last heard, or `None` while it waits for a tool or a person.
    fn quiet_since(&self) -> Option<Instant> {
        if self.turn.oldest_open_call().is_some() || self.permissions.is_waiting() {
            return None;
        }
        Some(self.turn.heard_at)
    }

    fn has_been_quiet_for(&self, duration: Duration) -> bool {
        self.quiet_since()
            .is_some_and(|since| since.elapsed() >= duration)
    }

    /// The ending of a turn whose output is past desk's limits.
    fn runaway(&self) -> Option<Ending> {
        if self.turn.has_said_too_much() {
            Some(Ending::failed("it said more than 32 MiB in one turn"))
        } else if self.turn.has_too_many_steps() {
            Some(Ending::failed("it made over 10,000 tool calls in one turn"))
        } else {
            None
        }
    }

    fn tool_timed_out(&mut self) -> Option<Ending> {
        let call = self.track_slow_call()?;
        if call.started_at.elapsed() < self.limits.tool_timeout {
            return None;
        }
        Some(Ending::ToolTimedOut {
            tool: call.target,
            seconds: whole_seconds(self.limits.tool_timeout),
        })
    }

    /// Kills an agent whose commands may be running outside its sandbox, and returns why.
    fn kill_if_outside_sandbox(&self) -> Option<Ending> {
        let route = self.session.route.as_ref()?;
        let commands = self.turn.completed_commands();
        let cause = route.verify(self.sandbox_reports_before, commands).err()?;
        self.session.process.kill();
        Some(cause.into())
    }

    /// Finds the failure of a turn that the agent has ended as if all were well. An error that
    /// stands in place of the answer is removed from it.
    fn hidden_failure(&mut self) -> Option<Ending> {
        let provider = &self.plan.provider;
        let turn = &mut self.turn;

        if let Some(error) = &turn.announced_error {
            let message = match error.trim() {
                "" => "it reported an error",
                message => message,
            };
            return Some(AgentError::saying(message).ending(provider));
        }

        let answer = turn.answer.trim();
        if dialect::is_api_error(answer) && !answer.contains('\n') {
            let message = std::mem::take(&mut turn.answer);
            return Some(AgentError::saying(message.trim()).ending(provider));
        }
        if dialect::is_hook_refusal_answer(answer) {
            let message = std::mem::take(&mut turn.answer);
            return Some(blocked_by_hook(excerpt(&message, 1000)));
        }

        if turn.has_begun() {
            return None;
        }
        turn.hook_refusal.clone().map(blocked_by_hook)
    }

    /// Corrects the ending of a turn in which a request was denied, or the agent said nothing.
    fn correct_success(&mut self, ending: Ending, command: Option<&str>) -> Ending {
        // After a denial, some agents end their turn as usual, and others report it as cancelled.
        if matches!(ending, Ending::Answered | Ending::Cancelled)
            && self.cancellation.is_none()
            && let Some(denial) = &self.permissions.first_denial
            && denial.by != Decider::Cancellation
        {
            return Ending::Denied {
                decision: denial.clone(),
            };
        }

        if ending != Ending::Answered || self.turn.has_possible_answer() {
            return ending;
        }
        // A slash command may well have nothing to say.
        let Some(command) = command else {
            return Ending::Empty;
        };
        self.turn.add(TurnStep::Note(Note::NothingBack {
            command: command.into(),
        }));
        Ending::Answered
    }
}

/// The ending of a turn that is still waiting for the turn lock. A request to stop does not count
/// here, because it is meant for whoever holds the lock.
pub fn abandoned_or_timed_out(limits: &TurnLimits<'_>) -> Option<Ending> {
    if limits.is_abandoned() {
        return Some(Ending::Cancelled);
    }
    if let Some(timeout) = limits.timeout
        && limits.asked_at.elapsed() >= timeout
    {
        return Some(Ending::TimedOut {
            seconds: whole_seconds(timeout),
        });
    }
    None
}

/// Waits until a turn whose session is still being prepared has to end.
pub async fn wait_for_limit(limits: &TurnLimits<'_>) -> Ending {
    let started = Instant::now();
    loop {
        sleep(TICK).await;
        if let Some(ending) = exceeded_limit(limits, Some(started)) {
            return ending;
        }
    }
}

/// The ending of a turn that holds the turn lock, if it is to stop or is past a time limit.
fn exceeded_limit(limits: &TurnLimits<'_>, quiet_since: Option<Instant>) -> Option<Ending> {
    if limits.turns.is_stop_requested() {
        return Some(Ending::Cancelled);
    }
    if let Some(ending) = abandoned_or_timed_out(limits) {
        return Some(ending);
    }
    if quiet_since.is_some_and(|since| since.elapsed() >= limits.idle_timeout) {
        return Some(Ending::Silent {
            seconds: whole_seconds(limits.idle_timeout),
        });
    }
    None
}

fn ending_of_stop_reason(reply: &Value) -> Ending {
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

fn blocked_by_hook(message: String) -> Ending {
    Ending::Failed {
        message,
        class: FailureClass::Blocked,
        resets_at: None,
    }
}

fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs_f64().ceil() as u64
}
