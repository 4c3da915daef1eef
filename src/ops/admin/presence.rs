//! What the queues and the terminals are doing, at little cost.

use serde::{Deserialize, Serialize};

use super::queues::{self, Detail};
use crate::Result;
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::probe;
use crate::protocol::Session;
use crate::protocol::session::presence::Presence;

/// Asks the server what it last saw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShowPresence {}

impl Operation for ShowPresence {
    type Reply = Presence;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.presence()
    }
}

/// Returns the state of the queues and the terminals. The server is asked first, and with no server
/// the queues come from the files. Any terminal among `sessions` that is not known then is probed.
pub fn of(cx: &Context<'_>, sessions: &[Session]) -> Result<Presence> {
    let mut presence = match cx.server.presence() {
        Err(error) if error.kind == Kind::NoServer => Presence {
            queues: queues::stored_statuses(cx.home, cx.store, Detail::Summary)?,
            ..Presence::default()
        },
        presence => presence?,
    };
    let mut unseen = Vec::new();
    for session in sessions {
        if session.via.is_terminal() && presence.terminal(&session.name).is_none() {
            unseen.push(session);
        }
    }
    presence
        .terminals
        .extend(probe::probe_and_meter_all(cx, &unseen));
    Ok(presence)
}
