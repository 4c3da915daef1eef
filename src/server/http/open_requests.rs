//! Requests that last as long as their caller likes. Each has a thread, and each token a limit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::error::Kind;
use crate::ops::Scope;
use crate::protocol::api::queries::Confirmation;
use crate::runtime::{locked, spawn_thread};
use crate::{Error, Result};

/// One token may have this many open requests, since each has a thread.
const MAX_AT_ONCE: usize = 100;

#[derive(Default)]
pub struct OpenRequests {
    /// By the token's id. Each open request holds a clone of the `Arc`, which so counts them.
    running: Mutex<HashMap<String, Arc<()>>>,
    /// The readers that have yet to say that they have printed what they were sent.
    pub unconfirmed: Mutex<HashMap<Confirmation, oneshot::Sender<()>>>,
}

impl OpenRequests {
    /// Runs `work` on a thread of its own, since long work must not hold up the blocking pool.
    pub fn spawn(&self, scope: &Scope, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let holder = match scope {
            Scope::Home => String::new(),
            Scope::Token(grant) => grant.id.clone(),
            Scope::Sandbox(session) => format!("session {session}"),
        };
        let counted = locked(&self.running).entry(holder).or_default().clone();
        let runtime = Handle::current();
        // The map holds one reference itself, and the others are this token's requests.
        if Arc::strong_count(&counted) > MAX_AT_ONCE + 1 {
            return Err(Error::new(
                Kind::NoServer,
                format!("this token has {MAX_AT_ONCE} requests open already"),
            )
            .hint("give each runner a token of its own"));
        }
        let spawned = spawn_thread("stream", move || {
            let _counted = counted;
            let _entered = runtime.enter();
            work();
        });
        spawned.map(drop)
    }
}
