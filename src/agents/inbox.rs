//! Sorts the messages that an agent process sends into an inbox for each of its sessions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{self as acp, UntypedMessage};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::runtime::locked;

/// What an agent sends to one of its sessions.
pub enum Incoming {
    Update {
        update: Value,
        /// Each waiting update holds a clone of one `Arc`, so its reference count is the backlog of
        /// all inboxes. The process's output is read more slowly while that count is high.
        _backlog: Arc<()>,
    },
    Permission {
        params: Value,
        responder: Box<Responder>,
    },
}

impl Incoming {
    pub fn update(&self) -> Option<&Value> {
        match self {
            Self::Update { update, .. } => Some(update),
            Self::Permission { .. } => None,
        }
    }
}

/// The reply to a permission request that chooses none of its options.
pub fn cancelled_reply() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}

/// The sending ends of one process's inboxes, by session id.
#[derive(Clone, Default)]
pub struct SessionInboxes(Arc<Mutex<HashMap<String, UnboundedSender<Incoming>>>>);

impl SessionInboxes {
    pub fn lock(&self) -> MutexGuard<'_, HashMap<String, UnboundedSender<Incoming>>> {
        locked(&self.0)
    }

    /// The open inbox of the session that a message's `params` name.
    fn find(&self, params: &Value) -> Option<UnboundedSender<Incoming>> {
        let session = params["sessionId"].as_str()?;
        let inbox = self.lock().get(session).cloned();
        inbox.filter(|inbox| !inbox.is_closed())
    }

    fn deliver_notification(&self, mut message: UntypedMessage, backlog: &Arc<()>) {
        if message.method == "session/update"
            && let Some(inbox) = self.find(&message.params)
        {
            let _ = inbox.send(Incoming::Update {
                update: message.params["update"].take(),
                _backlog: backlog.clone(),
            });
        }
    }

    fn deliver_request(
        &self,
        request: UntypedMessage,
        responder: Responder,
    ) -> Result<(), acp::Error> {
        if request.method != "session/request_permission" {
            return responder.respond_with_error(acp::Error::method_not_found());
        }
        let Some(inbox) = self.find(&request.params) else {
            return responder.respond(cancelled_reply());
        };
        let _ = inbox.send(Incoming::Permission {
            params: request.params,
            responder: Box::new(responder),
        });
        Ok(())
    }

    /// Fills the inboxes until the agent closes its output. The connection is first handed to
    /// `connected`, for sending requests.
    pub async fn run_connection(
        self,
        transport: impl acp::ConnectTo<acp::Client> + 'static,
        backlog: Arc<()>,
        connected: oneshot::Sender<ConnectionTo<acp::Agent>>,
    ) {
        let inboxes = self.clone();
        let on_notification = async move |message: UntypedMessage, _: ConnectionTo<acp::Agent>| {
            inboxes.deliver_notification(message, &backlog);
            Ok(())
        };
        let on_request = async move |request: UntypedMessage,
                                     responder: Responder,
                                     _: ConnectionTo<acp::Agent>| {
            self.deliver_request(request, responder)
        };

        // The connection's result is ignored, because the exit of the process tells more.
        let _ = acp::Client
            .v1()
            .on_receive_notification(on_notification, acp::on_receive_notification!())
            .on_receive_request(on_request, acp::on_receive_request!())
            .connect_with(transport, async |connection: ConnectionTo<acp::Agent>| {
                let _ = connected.send(connection.clone());
                connection.incoming_closed().await;
                Ok(())
            })
            .await;
    }
}
