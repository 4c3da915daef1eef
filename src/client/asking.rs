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
    host: AgentHost,
}

impl Asker {
    pub fn new(client: Client, hosting: Hosting) -> Self {
        Self {
            host: AgentHost::new(client.home.clone(), hosting),
            client,
        }
    }

    /// The steps end with a result, unless the server is lost. Dropping them cancels the turn.
    pub async fn ask(&self, ask: Ask) -> Result<UnboundedReceiver<TurnStep>> {
        let named = &self.client.call(BeginTurn(ask.clone()))?;
        self.client
            .or_report(self.client.call(RenewRound(named.name.clone())));
        let request = AskWith {
            ask,
            env: Some(Environment::current(&self.client.home)),
        };
        if let Ok(Some(server)) = self.client.own_server() {
            let (sender, steps) = mpsc::unbounded_channel();
            match server
                .stream(&BeginTurn::ROW.route(), &request, sender)
                .await
            {
                Ok(()) => return Ok(steps),
                Err(CallFailure::Unreachable(_)) => {}
                // The turn may be running in the server, and must not run twice.
                Err(failure) => return Err(failure.into()),
            }
        }
        self.host.ask(
            named,
            TurnRequest {
                env: request.env,
                ..request.ask.into()
            },
        )
    }

    /// Adds text to the turn under way, and shows the rest of that turn. False if there is none,
    /// or the provider cannot take the text.
    pub async fn steer(&self, ask: &Ask, show: &mut dyn FnMut(TurnStep)) -> Result<bool> {
        let named = self.client.call(BeginTurn(ask.clone()))?;
        steer::steer(&self.client.home, &named, &ask.text, show).await
    }

    /// Waits until the processes that this one started have gone.
    pub async fn close(&self) {
        self.host.close().await;
    }
}
