//! The worker that runs agents' turns. It has the chat's only async runtime, so it also listens
//! for signals.

use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::agents::Hosting;
use crate::client::{Asker, Client};
use crate::ops::DraftTarget;
use crate::platform::signals;
use crate::protocol::NamedAgent;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ask, TurnStep};
use crate::tui::composer::UnsentText;
use crate::tui::handover;
use crate::tui::update::Update;
use crate::{Error, Result, runtime};

/// A prompt that the user has sent from an agent's pane.
pub struct AgentPrompt {
    pub named: NamedAgent,
    pub ask: Ask,
}

/// Starts the thread. Returns the sender of its queue and the thread.
pub fn spawn(
    client: Client,
    updates: Sender<Update>,
) -> Result<(UnboundedSender<AgentPrompt>, JoinHandle<()>)> {
    let runtime = runtime::new()?;
    // Signal handlers can be registered only from within a runtime.
    let _entered = runtime.enter();
    forward_signals(&updates)?;

    let (prompts, queue) = unbounded_channel();
    let thread = runtime::spawn_thread("asks", move || {
        runtime.block_on(serve(client, queue, updates));
        runtime.shutdown_background();
    })?;
    Ok((prompts, thread))
}

fn forward_signals(updates: &Sender<Update>) -> Result<()> {
    let sender = updates.clone();
    signals::on_suspend(move || {
        // The main thread is waiting for the child, and has already restored the terminal.
        if handover::child_has_terminal() {
            signals::suspend();
        } else {
            // The main thread must restore the terminal before we stop.
            let _ = sender.send(Update::Suspend);
        }
    })?;

    let sender = updates.clone();
    signals::on_stop(move |is_from_key| {
        let is_meant_for_child = is_from_key && handover::child_has_terminal();
        if !is_meant_for_child {
            let _ = sender.send(Update::Stop);
        }
    })?;

    let sender = updates.clone();
    signals::on_resume(move || {
        let _ = sender.send(Update::Resumed);
    })
}

async fn serve(client: Client, mut queue: UnboundedReceiver<AgentPrompt>, updates: Sender<Update>) {
    let asker = Asker::new(client, Hosting::Chat);
    while let Some(AgentPrompt { named, ask }) = queue.recv().await {
        let mut turn = OpenTurn {
            updates: updates.clone(),
            unsent: Some(UnsentText {
                to: DraftTarget::Agent(named.agent.id.clone()),
                text: ask.text.clone(),
            }),
        };
        let steps = asker.ask(ask).await;
        tokio::spawn(async move {
            if let Err(problem) = turn.wait_for_end(&named, steps).await {
                let _ = turn.updates.send(Update::Problem(problem));
            }
        });
    }
    asker.close().await;
}

/// Reports the end of a turn when it is dropped, so that a turn that is cut off is reported too.
struct OpenTurn {
    updates: Sender<Update>,
    /// The prompt, until the agent has received it.
    unsent: Option<UnsentText>,
}

impl OpenTurn {
    /// The steps are not passed on, because the agent's pane reads them from the transcript.
    async fn wait_for_end(
        &mut self,
        named: &NamedAgent,
        steps: Result<UnboundedReceiver<TurnStep>>,
    ) -> Result<()> {
        let mut steps = steps?;
        while let Some(step) = steps.recv().await {
            match step {
                TurnStep::Prompt { .. } => self.unsent = None,
                TurnStep::Result(result) => {
                    return match Language::current().error(named.name.as_str(), &result.ending) {
                        Some(error) => Err(error),
                        None => Ok(()),
                    };
                }
                _ => {}
            }
        }
        Err(Error::failed("the server ended during the turn"))
    }
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        let _ = self.updates.send(Update::TurnEnded(self.unsent.take()));
    }
}
