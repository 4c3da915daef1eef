//! Runs an agent's turn in the server if there is one, and in this process if not.

use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::Client;
use crate::Result;
use crate::agents::{AgentHost, AskWith, Hosting, TurnRequest};
use crate::environment::Environment;
use crate::ops::agent::steer;
use crate::ops::{BeginTurn, CallFailure, Listed, RenewRound};
use crate::protocol::agent::turn::{Ask, TurnStep};

/// Runs agents' turns for one command. It needs a tokio runtime.
pub struct Asker {
    client: Client,
    /// Runs the turns that no server takes.
    host: AgentHost,
}

impl Asker {
    pub fn new(client: Client, hosting: Hosting) -> Self {
        Self {
            host: AgentHost::new(client.home.clone(), hosting),
            client,
        }
    }

    /// Starts a turn, and returns its steps. They end with a result, unless the server is lost.
    /// Dropping the receiver cancels the turn.
    pub async fn ask(&self, ask: Ask) -> Result<UnboundedReceiver<TurnStep>> {
        let agent = self.client.call(BeginTurn(ask.clone()))?;
        // If the user asks an agent directly, its next post starts a new round, and is not counted
        // in the round that last woke it. The turn can run even if this fails.
        let renewed = self.client.call(RenewRound(agent.name.clone()));
        self.client.or_report(renewed);

        // A server has its own environment, so the request carries this command's.
        let request = AskWith {
            ask,
            env: Some(Environment::current(&self.client.home)),
        };
        if let Some(steps) = self.ask_server(&request).await? {
            return Ok(steps);
        }
        let request = TurnRequest {
            env: request.env,
            ..request.ask.into()
        };
        self.host.ask(&agent, request)
    }

    /// Starts the turn in this home's server, and returns its steps. Returns `None` if no server
    /// has received the request, in which case it is safe to run the turn here.
    async fn ask_server(&self, request: &AskWith) -> Result<Option<UnboundedReceiver<TurnStep>>> {
        let Ok(Some(server)) = self.client.own_server() else {
            return Ok(None);
        };
        let (sender, steps) = mpsc::unbounded_channel();
        let route = BeginTurn::ROW.route();
        match server.stream(&route, request, sender).await {
            Ok(()) => Ok(Some(steps)),
            Err(CallFailure::Unreachable(_)) => Ok(None),
            // The turn may be running in the server, and must not run twice.
            Err(failure) => Err(failure.into()),
        }
    }

    /// Adds text to the turn under way, and shows the rest of that turn. Returns false if no turn is
    /// under way, or the provider cannot take the text.
    pub async fn steer(&self, ask: &Ask, show: &mut dyn FnMut(TurnStep)) -> Result<bool> {
        let agent = self.client.call(BeginTurn(ask.clone()))?;
        steer::steer(&self.client.home, &agent, &ask.text, show).await
    }

    /// Waits until the agent processes that this process started have ended.
    pub async fn close(&self) {
        self.host.close().await;
    }
}
