//! Runs an agent's turn in the server if there is one, and in this process if not.

use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::Client;
use super::remote::CallFailure;
use crate::Result;
use crate::agents::{AskWith, Host, Hosting, Request};
use crate::environment::Environment;
use crate::protocol::NamedAgent;
use crate::protocol::turn::{Ask, Step};
use crate::protocol::wire::route;

/// Needs a tokio runtime.
pub struct Asker {
    client: Client,
    host: Host,
}

impl Asker {
    pub fn new(client: Client, hosting: Hosting) -> Self {
        Self { host: Host::new(client.disk().home().clone(), hosting), client }
    }

    /// The steps end with a result, unless the server is lost. Dropping them cancels the turn.
    pub async fn ask(&self, named: &NamedAgent, ask: Ask) -> Result<UnboundedReceiver<Step>> {
        ask.check()?;
        let request = AskWith { ask, env: Some(Environment::current(self.client.disk().home())) };
        if let Ok(Some(server)) = self.client.own_server() {
            let (sender, steps) = mpsc::unbounded_channel();
            match server.stream(route::ASK, &request, sender).await {
                Ok(()) => return Ok(steps),
                Err(CallFailure::Unreachable(_)) => {}
                // It may be running there, and must not run twice.
                Err(failure) => return Err(failure.into()),
            }
        }
        self.host.ask(named, Request { env: request.env, ..request.ask.into() })
    }

    /// Waits until the processes that this one started have gone.
    pub async fn close(&self) {
        self.host.close().await;
    }
}
