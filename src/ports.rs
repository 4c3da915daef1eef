//! The replaceable parts that operations and the server work through.

use std::sync::Arc;

use crate::prompts::{CommandPrompts, Renderer};
use crate::routing::{Mentions, Router};
use crate::store::{Disk, Home, Store};
use crate::transport::{Registered, Transport};

/// The replaceable parts of a server.
#[derive(Clone)]
pub struct Parts {
    pub store: Arc<dyn Store>,
    pub router: Arc<dyn Router>,
    pub transport: Arc<dyn Transport>,
    pub renderer: Arc<dyn Renderer>,
}

impl Parts {
    /// What `desk serve` runs with.
    pub fn standard(home: &Home) -> Self {
        Self {
            store: Arc::new(Disk::new(home.clone())),
            router: Arc::new(Mentions),
            transport: Arc::new(Registered::new(home.clone())),
            renderer: Arc::new(CommandPrompts::new((!home.is_default()).then(|| home.path()))),
        }
    }
}
