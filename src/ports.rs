//! The replaceable parts that operations and the server work through.

use std::sync::Arc;

use crate::prompts::{CommandPrompts, Renderer};
use crate::routing::{Mentions, Router};
use crate::store::{Disk, Files, Home, Store, Views};
use crate::transport::{Registered, Transport};

/// Replace any of these to embed desk in a program of your own.
#[derive(Clone)]
pub struct Parts {
    pub store: Arc<dyn Store>,
    pub files: Arc<dyn Files>,
    pub views: Arc<dyn Views>,
    pub router: Arc<dyn Router>,
    pub transport: Arc<dyn Transport>,
    pub renderer: Arc<dyn Renderer>,
}

impl Parts {
    /// What `desk serve` runs with.
    pub fn standard(home: &Home) -> Self {
        let disk = Arc::new(Disk::new(home.clone()));
        Self {
            store: disk.clone(),
            files: disk.clone(),
            views: disk,
            router: Arc::new(Mentions),
            transport: Arc::new(Registered::new(home.clone())),
            renderer: Arc::new(CommandPrompts::new(
                (!home.is_default()).then(|| home.path()),
            )),
        }
    }
}
