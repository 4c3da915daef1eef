//! What the server knows of its sessions at this moment.

use super::effects::Effects;
use crate::protocol::SessionName;
use crate::protocol::session::presence::{Presence, TerminalStatus};

/// Lists the queues of `sessions` only.
pub fn of<'a>(
    effects: &Effects,
    sessions: impl Iterator<Item = &'a SessionName>,
    terminals: Vec<TerminalStatus>,
) -> Presence {
    Presence {
        queues: sessions.map(|name| effects.engine.summary(name)).collect(),
        terminals,
        background: effects.worker.host.with_background_work(),
    }
}
