//! Drives one turn to its end: listens to the agent, and watches the clock and the operator.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::attach::{Attached, Interruption};
use super::edits::Edits;
use super::link::{Fault, Incoming, RpcReply};
use super::permissions::Permissions;
use super::plan::AgentPlan;
use super::spending::Bill;
use super::turn::{self, Output, Turn};
use super::{dialect, preface};
use crate::error::Result;
use crate::protocol::agent::turn::{Decider, Ending, Note, TurnResult, TurnStep, Usage};
use crate::protocol::text::excerpt;
use crate::protocol::{ChannelName, Line};
use crate::store::{Home, Stalled, Steering, Summary, Ticket, Transcript, Turns};

/// How long a cancelled turn has to end before its process is killed. With the kill, under 5 s.
pub const CANCEL_GRACE: Duration = Duration::from_secs(4);

/// How often we look at the files through which others reach the turn.
pub const TICK: Duration = Duration::from_millis(25);

/// An agent that gives no sign of ending its own turn has ended it after this much quiet.
const OWN_TURN_QUIET: Duration = Duration::from_secs(3);

/// The operator hears of a tool call that takes this long, or half of its limit.
const STALLED_AFTER: Duration = Duration::from_secs(15 * 60);

/// What can cut a turn short, from when it is asked for.
pub struct Deadlines<'a> {
    pub turns: &'a Turns,
    pub listener: Option<&'a mpsc::UnboundedSender<TurnStep>>,
    pub closing: watch::Receiver<bool>,
    pub since: Instant,
    pub timeout: Option<Duration>,
    pub silence: Duration,
    /// The time limit for one tool call.
    pub tool: Duration,
}

fn seconds(duration: Duration) -> u64 {
    duration.as_secs_f64().ceil() as u64
}

impl Deadlines<'_> {
    /// Leaves out a request to stop, which is meant for whoever holds the turn.
    pub fn while_waiting(&self) -> Option<Ending> {
        if *self.closing.borrow() || self.listener.is_some_and(mpsc::UnboundedSender::is_closed) {
            return Some(Ending::Cancelled);
        }
        let timeout = self
            .timeout
            .filter(|timeout| self.since.elapsed() >= *timeout)?;
        Some(Ending::TimedOut {
            seconds: seconds(timeout),
        })
    }

    pub fn check(&self, quiet_since: Option<Instant>) -> Option<Ending> {
        let is_silent = quiet_since.is_some_and(|since| since.elapsed() >= self.silence);
        let stopped = self.turns.is_stop_requested().then_some(Ending::Cancelled);
        stopped
            .or_else(|| self.while_waiting())
            .or(is_silent.then(|| Ending::Silent {
                seconds: seconds(self.silence),
            }))
    }

    /// Completes when a limit is reached with nothing heard.
    pub async fn reached(&self) -> Ending {
        let started = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            if let Some(ending) = self.check(Some(started)) {
                return ending;
            }
        }
    }

    pub fn show(&self, step: TurnStep) {
        if let Some(listener) = self.listener {
            let _ = listener.send(step);
        }
    }
}

pub fn title(update: &Value) -> Option<Line> {
    let title = update["title"]
        .as_str()
        .filter(|_| update["sessionUpdate"] == "session_info_update")?;
    Some(Line::lossy(&excerpt(title, 100))).filter(|title| !title.is_empty())
}

/// Records what an update says of the whole conversation. Returns the increase in its cost.
pub fn note_session(update: &Value, attached: &mut Attached, summary: &mut Summary) -> Option<f64> {
    summary.title = summary.title.take().or_else(|| title(update));
    attached.options.learn(update);
    let total = update["cost"]["amount"].as_f64()?;
    summary.currency = update["cost"]["currency"].as_str().map(Line::lossy);
    let before = std::mem::replace(&mut attached.remote.cost, total);
    // A total that falls has started again with a new process.
    Some(if total < before {
        total
    } else {
        total - before
    })
}

pub struct Running<'a> {
    pub home: &'a Home,
    pub plan: &'a AgentPlan,
    pub limits: &'a Deadlines<'a>,
    pub attached: &'a mut Attached,
    pub transcript: &'a Transcript,
    pub summary: &'a mut Summary,
    pub turn: Turn,
    pub permissions: Permissions,
    pub cost: Option<f64>,
    /// The channel that pays for the turn.
    pub channel: Option<ChannelName>,
    pub prompt_bytes: usize,
    /// How many commands had entered its sandbox when the turn began.
    pub reports_before: u64,
    pub edits: Edits,
    /// The start of the tool call that the operator has been told of.
    pub stalled: Option<Instant>,
    /// Why it was cancelled, and when.
    pub cancelled: Option<(Ending, Instant)>,
}

impl Running<'_> {
    /// Carries out what the turn has decided so far.
    pub fn flush(&mut self) {
        for output in std::mem::take(&mut self.turn.outputs) {
            let done = match output {
                Output::Show(step) => {
                    let is_early = matches!(
                        step,
                        TurnStep::Text { .. } | TurnStep::Thinking { .. } | TurnStep::ToolStart(_)
                    );
                    let shown = if is_early {
                        self.transcript.show(&step)
                    } else {
                        Ok(())
                    };
                    self.limits.show(step);
                    shown
                }
                Output::Record(step) => self.transcript.record(&step),
                Output::Save(call) => {
                    self.edits
                        .follow(self.transcript, &call, &self.plan.named.dir)
                }
            };
            self.home.or_report(done);
        }
        self.permissions.send_replies();
    }

    /// Returns whether this ends a turn that the agent started itself.
    pub fn receive(&mut self, incoming: Incoming) -> bool {
        match incoming {
            Incoming::Permission(params, responder) => {
                self.permissions.receive(&mut self.turn, params, *responder);
                false
            }
            Incoming::Update(update, _) => {
                if let Some(more) = note_session(&update, self.attached, self.summary) {
                    *self.cost.get_or_insert(0.0) += more;
                }
                self.turn.update(&update, Instant::now());
                dialect::ends_own_turn(&update)
            }
        }
    }

    fn quiet_since(&self) -> Option<Instant> {
        (self.turn.open_call().is_none() && !self.permissions.is_waiting())
            .then_some(self.turn.heard_at)
    }

    /// Tells of a tool call that takes long. Returns the ending once it is past its limit.
    fn watch_tool(&mut self) -> Option<Ending> {
        if self.permissions.is_waiting() {
            self.turn.restart_calls(Instant::now());
        }
        let is_long = |age: Duration| age >= STALLED_AFTER.min(self.limits.tool / 2);
        let long = self
            .turn
            .open_call()
            .filter(|call| is_long(call.started_at.elapsed()));
        let long = long.map(|call| {
            (
                call.started_at,
                excerpt(&call.target(&self.plan.named.dir), 200),
            )
        });
        let started = long.as_ref().map(|(started, _)| *started);
        if std::mem::replace(&mut self.stalled, started) != started {
            let stalled = long.clone().map(|(started, tool)| {
                let seconds = started.elapsed().as_secs();
                self.turn.add(TurnStep::Note(Note::Stalled {
                    tool: tool.clone(),
                    seconds,
                }));
                let now = jiff::Timestamp::now();
                Stalled {
                    tool,
                    since: now.checked_sub(started.elapsed()).unwrap_or(now),
                }
            });
            self.home
                .or_report(self.limits.turns.set_stalled(stalled.as_ref()));
        }
        let (_, tool) = long.filter(|(started, _)| started.elapsed() >= self.limits.tool)?;
        Some(Ending::ToolTimedOut {
            tool,
            seconds: seconds(self.limits.tool),
        })
    }

    /// Kills an agent whose commands may be running outside its sandbox, and returns why.
    pub fn escape(&self) -> Option<Ending> {
        let route = self.attached.route.as_ref()?;
        let cause = route
            .verify(self.reports_before, self.turn.completed_commands())
            .err()?;
        self.attached.link.kill();
        Some(cause.into())
    }

    /// Returns the ending once a cancelled turn has run out of grace.
    fn tick(&mut self) -> Option<Ending> {
        self.turn.tick(Instant::now());
        self.permissions.poll(&mut self.turn);
        if let Some(ending) = self.escape() {
            return Some(ending);
        }
        if let Some((ending, since)) = &self.cancelled {
            return (since.elapsed() >= CANCEL_GRACE).then(|| {
                self.attached.link.kill();
                ending.clone()
            });
        }
        let ending = self
            .limits
            .check(self.quiet_since())
            .or(self.turn.runaway());
        let ending = ending.or_else(|| self.watch_tool())?;
        self.attached.link.cancel(&self.attached.remote.id);
        self.permissions.cancel(&mut self.turn);
        self.cancelled = Some((ending, Instant::now()));
        None
    }

    /// What a prompted turn comes to, once its denials and its silence are counted.
    pub fn settle(&mut self, ending: Ending, command: Option<&str>) -> Ending {
        let denial = self.permissions.first_denial.clone();
        match (
            ending,
            denial.filter(|denial| denial.by != Decider::Cancellation),
            command,
        ) {
            (Ending::Answered | Ending::Cancelled, Some(decision), _)
                if self.cancelled.is_none() =>
            {
                Ending::Denied { decision }
            }
            (Ending::Answered, ..) if self.turn.has_last_words() => Ending::Answered,
            (Ending::Answered, _, Some(command)) => {
                self.turn.add(TurnStep::Note(Note::NothingBack {
                    command: command.into(),
                }));
                Ending::Answered
            }
            (Ending::Answered, ..) => Ending::Empty,
            (ending, ..) => ending,
        }
    }

    pub fn finish(&mut self, ending: Ending, reply: Option<&Value>) -> TurnResult {
        self.permissions.cancel(&mut self.turn);
        let partial = self.plan.provider.facts.counts_last_call_only && self.turn.tool_calls() > 0;
        let tool_calls = self.turn.tool_calls();
        let has_begun = self.turn.has_begun();
        let result = self.turn.finish(ending, reply);
        self.flush();
        self.home.or_report(self.edits.close(self.transcript));
        self.attached
            .earlier_requests
            .extend(std::mem::take(&mut self.turn.requests));
        let result = TurnResult {
            usage: Usage {
                cost: self.cost,
                partial,
                ..result.usage
            },
            ..result
        };
        if has_begun || reply.is_some() {
            let bill = Bill {
                agent: &self.plan.named.name,
                channel: self.channel.as_ref(),
                result: &result,
                currency: self.summary.currency.as_ref(),
                prompt_bytes: self.prompt_bytes,
                tool_calls,
            };
            self.home.or_report(bill.record(self.home));
        }
        result
    }

    /// Sends the next offer to steer, if the agent can take it.
    fn steer(&self) -> Option<impl Future<Output = (Ticket, String, bool)> + use<>> {
        let (ticket, text) = self.home.or_report(self.limits.turns.take_steering())??;
        let params = json!({
            "sessionId": self.attached.remote.id,
            "prompt": preface::blocks(&text, &[], &self.plan.provider.facts, false),
            "_meta": {"steering": {"idleBehavior": "promptRequired"}},
        });
        let can_steer = self.attached.capabilities.steering && self.cancelled.is_none();
        let reply = can_steer.then(|| self.attached.link.request("_session/steering", params));
        Some(async move {
            let reply = futures::future::OptionFuture::from(reply).await;
            (
                ticket,
                text,
                matches!(reply, Some(Ok(reply)) if reply["outcome"] == "injected"),
            )
        })
    }

    fn steered(&mut self, (ticket, text, is_injected): (Ticket, String, bool)) {
        if is_injected {
            self.turn.add(TurnStep::Steer { text });
            self.flush();
        }
        let state = if is_injected {
            Steering::Injected
        } else {
            Steering::Declined
        };
        self.limits.turns.advance(&ticket, Steering::Taken, state);
    }

    /// Runs until the agent has answered `reply`. Returns that answer too, if it came.
    pub async fn prompted(
        &mut self,
        mut reply: RpcReply,
    ) -> Result<(Ending, Option<Value>), Interruption> {
        let mut ticks = tokio::time::interval_at((Instant::now() + TICK).into(), TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut steering = FuturesUnordered::new();
        let answered = loop {
            self.flush();
            if self.turn.went_idle && self.turn.has_answer() && self.cancelled.is_none() {
                match (&mut reply).now_or_never() {
                    Some(answered) => break answered,
                    None => self.attached.straggler = Some(reply),
                }
                let failure = self.turn.hidden_failure(&self.plan.provider);
                return Ok((failure.unwrap_or(Ending::Answered), None));
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => match self.tick() {
                    Some(ending) => return Ok((ending, None)),
                    None => steering.extend(self.steer()),
                },
                Some(steered) = steering.next() => self.steered(steered),
                // Updates are handled before the reply, so that none sent before it is missed.
                Some(incoming) = self.attached.inbox.recv() => drop(self.receive(incoming)),
                answered = &mut reply => break answered,
            }
        };
        // Updates and replies travel separately, so an earlier update may arrive after the reply.
        while let Ok(incoming) = self.attached.inbox.try_recv() {
            self.receive(incoming);
        }
        while let Ok(Some(steered)) = tokio::time::timeout(CANCEL_GRACE, steering.next()).await {
            self.steered(steered);
        }
        self.conclude(answered)
    }

    fn conclude(
        &mut self,
        answered: Result<Value, Fault>,
    ) -> Result<(Ending, Option<Value>), Interruption> {
        match (self.cancelled.clone(), answered) {
            (Some((ending, _)), answered) => Ok((ending, answered.ok())),
            (None, Ok(reply)) => {
                let failure = self
                    .turn
                    .runaway()
                    .or(self.turn.hidden_failure(&self.plan.provider));
                Ok((
                    failure.unwrap_or_else(|| turn::ending_of(&reply)),
                    Some(reply),
                ))
            }
            (None, Err(fault)) => {
                if let Fault::Refused(refusal) = &fault {
                    self.turn.unsay(&refusal.message);
                }
                Err(Interruption::of(fault, &self.plan.provider))
            }
        }
    }

    /// Runs a turn that the agent started itself. `is_announced` if it will also say when it ends.
    pub async fn unprompted(&mut self, is_announced: bool) -> Ending {
        let mut ticks = tokio::time::interval(TICK);
        loop {
            self.flush();
            let is_over = tokio::select! {
                _ = ticks.tick() => {
                    let is_quiet = self.quiet_since().is_some_and(|since| since.elapsed() >= OWN_TURN_QUIET);
                    if let Some(steering) = self.steer() {
                        self.steered(steering.await);
                    }
                    self.tick().is_some() || (is_quiet && !is_announced)
                }
                incoming = self.attached.inbox.recv() => match incoming {
                    Some(incoming) => self.receive(incoming),
                    None => return self.attached.link.exited().await.ending,
                },
            };
            if is_over {
                let cancelled = self.cancelled.clone().map(|(ending, _)| ending);
                let failure = cancelled.or_else(|| self.turn.hidden_failure(&self.plan.provider));
                return failure.unwrap_or(Ending::Answered);
            }
        }
    }
}
