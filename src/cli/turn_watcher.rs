//! Follows one turn to its end, and handles its permission requests, its timeout and Ctrl-C.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use super::input::is_yes;
use super::turn_view::{AnswerVia, TurnView};
use crate::agents::CANCEL_GRACE;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{AnswerPermit, ListPermits, PermitAnswer, StopAgent};
use crate::platform::signals;
use crate::platform::user_terminal::Tty;
use crate::protocol::SessionName;
use crate::protocol::agent::turn::{Ending, Permit, TurnStep};
use crate::{Error, Result};

/// After Ctrl-C, how long an agent's process has to save its session before we leave.
pub const SAVE_GRACE: Duration = Duration::from_millis(500);

pub struct TurnWatcher<'a> {
    client: &'a Client,
    agent: &'a SessionName,
    view: TurnView<'a>,
    tty: Option<&'a Tty>,
    typed_ahead: &'a mut Vec<String>,
    /// The open permission requests. The first one is on the screen.
    requests: VecDeque<Permit>,
    /// Whether the turn has started, as against waiting for an earlier one.
    is_running: bool,
    deadline: Option<TurnDeadline>,
}

/// When to stop waiting for the turn's result, and what to report in its place.
#[derive(Clone)]
struct TurnDeadline {
    at: Instant,
    ending: Ending,
}

impl TurnDeadline {
    /// Returns `None` for a timeout that is too long ever to pass.
    fn after(timeout: Duration) -> Option<Self> {
        Some(Self {
            at: Instant::now().checked_add(timeout)?,
            ending: Ending::TimedOut {
                seconds: timeout.as_secs(),
            },
        })
    }
}

impl<'a> TurnWatcher<'a> {
    pub fn new(
        client: &'a Client,
        agent: &'a SessionName,
        view: TurnView<'a>,
        tty: Option<&'a Tty>,
        typed_ahead: &'a mut Vec<String>,
    ) -> Self {
        Self {
            client,
            agent,
            view,
            tty,
            typed_ahead,
            requests: VecDeque::new(),
            is_running: false,
            deadline: None,
        }
    }

    /// Shows each step, and returns how the turn has ended.
    pub async fn watch(
        &mut self,
        mut steps: UnboundedReceiver<TurnStep>,
        timeout: Option<Duration>,
    ) -> Result<Ending> {
        self.deadline = timeout.and_then(TurnDeadline::after);
        let mut interrupted = Box::pin(signals::interrupted()?);
        loop {
            tokio::select! {
                step = steps.recv() => {
                    let step = step.ok_or_else(server_lost)?;
                    if let Some(ending) = self.on_step(step)? {
                        return Ok(ending);
                    }
                }
                line = self.typed_answer() => self.on_answer(&line),
                ending = self.deadline_passed() => {
                    // A turn that we started enforces the timeout itself. One that we only steered
                    // was started by someone else, and must be told to stop.
                    if self.is_running {
                        self.request_stop()?;
                    }
                    return self.give_up(ending);
                }
                () = &mut interrupted => {
                    // The first Ctrl-C asks a running turn to stop, and a second one stops waiting.
                    if !self.is_running || self.is_cancelling() {
                        return self.give_up(Ending::Cancelled);
                    }
                    self.cancel()?;
                    interrupted = Box::pin(signals::interrupted()?);
                }
            }
        }
    }

    /// Returns the turn's ending if this was its last step.
    fn on_step(&mut self, step: TurnStep) -> Result<Option<Ending>> {
        self.view.show(&step)?;
        match step {
            TurnStep::Result(result) => return Ok(Some(result.ending)),
            TurnStep::Prompt { .. } | TurnStep::Steer { .. } => self.is_running = true,
            TurnStep::Asking(permit) => self.on_request(permit),
            TurnStep::Permission(_) => self.drop_settled_requests()?,
            _ => {}
        }
        Ok(None)
    }

    /// Waits for the deadline, and returns the ending to report. With no deadline it never returns.
    async fn deadline_passed(&self) -> Ending {
        let Some(TurnDeadline { mut at, ending }) = self.deadline.clone() else {
            return pending().await;
        };
        // A running turn is being stopped at this deadline, by its own timeout or by our request.
        // Allow it time to stop and send its real result before we give up.
        if self.is_running {
            at = at.checked_add(CANCEL_GRACE + SAVE_GRACE).unwrap_or(at);
        }
        sleep_until(at).await;
        ending
    }

    fn is_cancelling(&self) -> bool {
        self.deadline
            .as_ref()
            .is_some_and(|deadline| deadline.ending == Ending::Cancelled)
    }

    /// Asks the turn to stop, and sets the deadline to now. `deadline_passed` adds a grace period,
    /// so the turn can still send its own result.
    fn cancel(&mut self) -> Result<()> {
        self.request_stop()?;
        self.deadline = Some(TurnDeadline {
            at: Instant::now(),
            ending: Ending::Cancelled,
        });
        Ok(())
    }

    fn request_stop(&self) -> Result<()> {
        self.client.call(StopAgent {
            name: self.agent.clone(),
            waits: false,
        })?;
        Ok(())
    }

    /// Shows `ending` in place of the result that has not come.
    fn give_up(&mut self, ending: Ending) -> Result<Ending> {
        self.view.show(&TurnStep::Result(ending.clone().into()))?;
        Ok(ending)
    }

    /// Queues a permission request for the user to answer. With no terminal to ask on, it only
    /// prints the `ta permit` command that answers the request.
    fn on_request(&mut self, permit: Permit) {
        if self.tty.is_none() {
            self.view.show_request(&permit, AnswerVia::PermitCommand);
            return;
        }
        self.requests.push_back(permit);
        if self.requests.len() == 1 {
            self.show_first_request();
        }
    }

    fn show_first_request(&mut self) {
        if let Some(tty) = self.tty
            && let Some(permit) = self.requests.front()
        {
            // Set aside what the user has typed so far, so that an earlier "y" cannot allow this.
            self.typed_ahead.extend(tty.typed_ahead());
            self.view.show_request(permit, AnswerVia::Keyboard);
        }
    }

    /// The next line that the user types. Never returns while no request is on the screen.
    async fn typed_answer(&self) -> String {
        match self.tty {
            Some(tty) if !self.requests.is_empty() => tty.line().await.unwrap_or_default(),
            _ => pending().await,
        }
    }

    fn on_answer(&mut self, line: &str) {
        if let Some(Permit { id, .. }) = self.requests.pop_front() {
            let verdict = if is_yes(line) {
                PermitAnswer::Allow
            } else {
                PermitAnswer::Deny
            };
            let answered = self.client.call(AnswerPermit { id, verdict });
            self.client.or_report(answered);
        }
        self.show_first_request();
    }

    /// Drops the requests that another shell has answered, or that have expired.
    fn drop_settled_requests(&mut self) -> Result<()> {
        let Some(on_screen) = self.requests.front().cloned() else {
            return Ok(());
        };
        let still_open = self.client.call(ListPermits)?;
        self.requests
            .retain(|permit| still_open.iter().any(|open| open.id == permit.id));
        if self.requests.front() != Some(&on_screen) {
            self.show_first_request();
        }
        Ok(())
    }
}

fn server_lost() -> Error {
    Error::new(Kind::NoServer, "the server ended during the turn")
        .hint("see what was done: ta agent export NAME")
}
