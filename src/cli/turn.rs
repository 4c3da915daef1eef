//! Runs an agent's turns from the command line.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::sleep;

use super::invocation::Invocation;
use super::output::Out;
use super::turn_view::TurnView;
use super::turn_watcher::{SAVE_GRACE, TurnWatcher};
use crate::agents::Hosting;
use crate::client::{Asker, Client};
use crate::platform::signals;
use crate::platform::user_terminal::Tty;
use crate::protocol::NamedAgent;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ask, Ending, TurnStep};
use crate::protocol::time;
use crate::{Result, runtime};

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

/// What to do with a prompt if the agent is in a turn already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenBusy {
    /// Run it as the next turn.
    Queue,
    /// Add it to that turn, or queue it if the provider cannot do that.
    Steer,
}

/// The user's side of a conversation with one agent.
pub struct AgentConsole<'a> {
    out: &'a mut Out,
    agent: NamedAgent,
    client: Client,
    asker: Asker,
    timeouts: Timeouts,
    /// The user's terminal, if there is one. Permission requests are answered on it.
    pub tty: Option<Tty>,
    /// Lines that the user had typed before a permission request was shown. They must not be taken
    /// for its answer, so they are kept here, and a chat sends them as its next turn.
    pub typed_ahead: Vec<String>,
    /// Whether the last turn was cancelled.
    pub was_interrupted: bool,
}

/// Runs a single turn, and prints it.
pub fn ask_once(
    cx: &mut Invocation,
    agent: NamedAgent,
    text: String,
    when_busy: WhenBusy,
    timeouts: Timeouts,
) -> Result<()> {
    let reader_gone = cx.out.reader_gone();
    with_console(cx, agent, Hosting::Once, timeouts, async |console| {
        tokio::select! {
            ended = console.run_turn(text, when_busy) => return ended,
            Ok(()) = reader_gone => {}
        }
        // The turn has been cancelled by dropping it.
        console.was_interrupted = true;
        Ok(())
    })
}

/// Runs `converse`, and then ends whatever agent processes it has started.
pub fn with_console(
    cx: &mut Invocation,
    agent: NamedAgent,
    hosting: Hosting,
    timeouts: Timeouts,
    converse: impl AsyncFnOnce(&mut AgentConsole<'_>) -> Result<()>,
) -> Result<()> {
    let client = cx.client()?;
    let runtime = runtime::new()?;
    let result = runtime.block_on(async {
        let asker = Asker::new(client.clone(), hosting);
        let mut console = AgentConsole {
            out: &mut cx.out,
            agent,
            client,
            asker,
            timeouts,
            tty: Tty::open(),
            typed_ahead: Vec::new(),
            was_interrupted: false,
        };
        let result = converse(&mut console).await;
        console.close().await?;
        result
    });
    runtime.shutdown_background();
    result
}

impl AgentConsole<'_> {
    /// Runs a turn, and prints it. Fails unless the agent gives a complete answer.
    pub async fn run_turn(&mut self, text: String, when_busy: WhenBusy) -> Result<()> {
        let name = &self.agent.name;
        let ask = Ask {
            attended: self.tty.is_some(),
            timeout: self.timeouts.timeout,
            idle_timeout: self.timeouts.idle_timeout,
            ..Ask::new(name.clone(), text)
        };
        ask.check()?;

        let (sender, steps) = mpsc::unbounded_channel();
        let view = TurnView::new(self.out, name.as_str());
        let mut watcher = TurnWatcher::new(
            &self.client,
            name,
            view,
            self.tty.as_ref(),
            &mut self.typed_ahead,
        );
        // The second branch matches only an error. If `send_steps` succeeds, `select!` disables
        // that branch and goes on waiting for the watcher, which still has steps to show.
        let ending = tokio::select! {
            ending = watcher.watch(steps, self.timeouts.timeout) => ending?,
            Err(error) = send_steps(&self.asker, ask, when_busy, sender) => return Err(error),
        };

        self.was_interrupted = ending == Ending::Cancelled;
        match Language::current().error(name.as_str(), &ending) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Waits for the agent's process to end. After a cancelled turn it waits only `SAVE_GRACE`, and
    /// Ctrl-C ends the wait at once.
    async fn close(&self) -> Result<()> {
        tokio::select! {
            () = self.asker.close() => {}
            () = sleep(SAVE_GRACE), if self.was_interrupted => {}
            () = signals::interrupted()? => {}
        }
        Ok(())
    }
}

/// Starts or steers a turn, and sends each of its steps to `sender`.
async fn send_steps(
    asker: &Asker,
    ask: Ask,
    when_busy: WhenBusy,
    sender: UnboundedSender<TurnStep>,
) -> Result<()> {
    let mut send = |step| {
        let _ = sender.send(step);
    };
    if when_busy == WhenBusy::Steer && asker.steer(&ask, &mut send).await? {
        return Ok(());
    }
    let mut steps = asker.ask(ask).await?;
    while let Some(step) = steps.recv().await {
        send(step);
    }
    Ok(())
}
