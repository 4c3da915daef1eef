//! Sees one turn through at the command line: its output, its questions, and Ctrl-C.

use std::collections::VecDeque;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep, sleep_until};

use super::invocation::Invocation;
use super::output::Out;
use super::turn_view::TurnView;
use crate::agents::{CANCEL_GRACE, Hosting};
use crate::client::{Asker, Client};
use crate::error::Kind;
use crate::ops::{AnswerPermit, ListPermits, PermitAnswer, StopAgent};
use crate::platform::signals;
use crate::platform::user_terminal::Tty;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ask, Ending, Permit, TurnStep};
use crate::protocol::{NamedAgent, time};
use crate::{Error, Result, runtime};

/// After Ctrl-C, how long a process has to save its session before we leave.
const HURRIED_CLOSE: Duration = Duration::from_millis(500);

#[derive(Debug, Default, clap::Args)]
pub struct Timeouts {
    /// Give up after this much total time, such as 90s or 5m [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,

    /// Give up when the agent is silent this long, not counting tool calls and permission requests
    /// [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    idle_timeout: Option<Duration>,
}

/// The user's side of a conversation with one agent.
pub struct Talk<'a> {
    pub out: &'a mut Out,
    pub named: NamedAgent,
    pub tty: Option<Tty>,
    /// Lines typed before a question was shown. They are no answer to it.
    pub typed_ahead: Vec<String>,
    client: Client,
    asker: Asker,
    timeouts: Timeouts,
    pub was_interrupted: bool,
}

/// Runs `converse`, then ends whatever processes it started.
pub fn talk(
    cx: &mut Invocation,
    named: NamedAgent,
    hosting: Hosting,
    timeouts: Timeouts,
    converse: impl AsyncFnOnce(&mut Talk<'_>) -> Result<()>,
) -> Result<()> {
    let client = cx.client()?;
    let runtime = runtime::new()?;
    let result = runtime.block_on(async {
        let asker = Asker::new(client.clone(), hosting);
        let out = &mut cx.out;
        let tty = Tty::open();
        let typed_ahead = Vec::new();
        let mut talk = Talk {
            out,
            named,
            tty,
            typed_ahead,
            client,
            asker,
            timeouts,
            was_interrupted: false,
        };
        let result = converse(&mut talk).await;
        tokio::select! {
            () = talk.asker.close() => {}
            () = sleep(HURRIED_CLOSE), if talk.was_interrupted => {}
            () = signals::interrupted()? => {}
        }
        result
    });
    runtime.shutdown_background();
    result
}

impl Talk<'_> {
    /// Fails unless the agent gives a complete answer.
    pub async fn turn(&mut self, text: String, steer: bool) -> Result<()> {
        let Timeouts {
            timeout,
            idle_timeout,
        } = self.timeouts;
        let ask = Ask {
            attended: self.tty.is_some(),
            timeout,
            idle_timeout,
            ..Ask::new(self.named.name.clone(), text)
        };
        ask.check()?;
        let (sender, steps) = mpsc::unbounded_channel();
        let client = &self.client;
        let named = &self.named;
        let asker = &self.asker;
        let source = async move {
            if !(steer
                && asker
                    .steer(&ask, &mut |step| drop(sender.send(step)))
                    .await?)
            {
                let mut asked = asker.ask(ask).await?;
                while let Some(step) = asked.recv().await {
                    let _ = sender.send(step);
                }
            }
            drop(sender);
            std::future::pending().await
        };
        let view = TurnView::new(self.out, named.name.as_str());
        let mut watcher = TurnWatcher {
            client,
            named,
            view,
            tty: self.tty.as_ref(),
            typed_ahead: &mut self.typed_ahead,
            questions: VecDeque::new(),
        };
        let ending = tokio::select! {
            ending = watcher.watch(steps, timeout) => ending?,
            failed = source => return failed,
        };
        self.was_interrupted = ending == Ending::Cancelled;
        Language::current()
            .error(named.name.as_str(), &ending)
            .map_or(Ok(()), Err)
    }
}

struct TurnWatcher<'a> {
    client: &'a Client,
    named: &'a NamedAgent,
    view: TurnView<'a>,
    tty: Option<&'a Tty>,
    typed_ahead: &'a mut Vec<String>,
    /// The open permission requests. The first one is on the screen.
    questions: VecDeque<Permit>,
}

impl TurnWatcher<'_> {
    async fn watch(
        &mut self,
        mut steps: UnboundedReceiver<TurnStep>,
        timeout: Option<Duration>,
    ) -> Result<Ending> {
        // Once the turn runs, it keeps its own time; until then, or if it never reports, we do.
        let grace = CANCEL_GRACE + HURRIED_CLOSE;
        let timed_out = Ending::TimedOut {
            seconds: timeout.unwrap_or_default().as_secs(),
        };
        let mut give_up = timeout
            .and_then(|timeout| Instant::now().checked_add(timeout))
            .map(|at| (at, timed_out));
        let mut is_running = false;
        let mut interrupted = Box::pin(signals::interrupted()?);
        let ending = loop {
            let answer = self
                .tty
                .filter(|_| !self.questions.is_empty())
                .map(Tty::line);
            let deadline = give_up.clone().map(async |(at, ending)| {
                sleep_until(if is_running {
                    at.checked_add(grace).unwrap_or(at)
                } else {
                    at
                })
                .await;
                ending
            });
            let step = tokio::select! {
                step = steps.recv() => step.ok_or_else(server_lost)?,
                Some(line) = OptionFuture::from(answer) => {
                    self.answer(line.as_deref().unwrap_or_default())?;
                    continue;
                }
                Some(ending) = OptionFuture::from(deadline) => {
                    // A turn that we only steered does not know our timeout.
                    if is_running {
                        self.request_stop()?;
                    }
                    break ending;
                }
                () = &mut interrupted => {
                    if !is_running || give_up.as_ref().is_some_and(|(_, ending)| *ending == Ending::Cancelled) {
                        break Ending::Cancelled;
                    }
                    self.request_stop()?;
                    give_up = Some((Instant::now(), Ending::Cancelled));
                    interrupted = Box::pin(signals::interrupted()?);
                    continue;
                }
            };
            self.view.show(&step)?;
            match step {
                TurnStep::Result(result) => return Ok(result.ending),
                TurnStep::Prompt { .. } | TurnStep::Steer { .. } => is_running = true,
                TurnStep::Asking(permit) => self.ask(permit),
                TurnStep::Permission(_) => self.drop_settled_questions()?,
                _ => {}
            }
        };
        self.view
            .show(&TurnStep::Result(ending.clone().into()))
            .map(|()| ending)
    }

    fn request_stop(&self) -> Result<()> {
        self.client
            .call(StopAgent {
                name: self.named.name.clone(),
                waits: false,
            })
            .map(drop)
    }

    fn ask(&mut self, permit: Permit) {
        match self.tty {
            Some(_) => {
                self.questions.push_back(permit);
                if self.questions.len() == 1 {
                    self.show_question();
                }
            }
            None => self.view.question(&permit, false),
        }
    }

    fn show_question(&mut self) {
        if let (Some(tty), Some(permit)) = (self.tty, self.questions.front()) {
            self.typed_ahead.extend(tty.typed_ahead());
            self.view.question(permit, true);
        }
    }

    fn answer(&mut self, line: &str) -> Result<()> {
        if let Some(permit) = self.questions.pop_front() {
            let allow = matches!(line.trim().to_lowercase().as_str(), "y" | "yes");
            let verdict = if allow {
                PermitAnswer::Allow
            } else {
                PermitAnswer::Deny
            };
            self.client.or_report(self.client.call(AnswerPermit {
                id: permit.id,
                verdict,
            }));
        }
        self.show_question();
        Ok(())
    }

    /// Drops the questions that another shell has answered, or that have expired.
    fn drop_settled_questions(&mut self) -> Result<()> {
        let Some(shown) = self.questions.front().cloned() else {
            return Ok(());
        };
        let waiting = self.client.call(ListPermits)?;
        self.questions
            .retain(|permit| waiting.iter().any(|open| open.id == permit.id));
        if self.questions.front() != Some(&shown) {
            self.show_question();
        }
        Ok(())
    }
}

fn server_lost() -> Error {
    Error::new(Kind::NoServer, "the server ended during the turn")
        .hint("see what was done: ta agent export NAME")
}
