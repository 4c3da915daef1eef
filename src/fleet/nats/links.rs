//! What the links of one server share.

use std::sync::Arc;

use tokio::sync::watch;

use super::broker::Broker;
use super::link::LinkPhase;
use crate::fleet::bridge::Bridge;
use crate::store::Disk;

pub(super) struct LinksState {
    pub disk: Disk,
    pub bridge: Bridge,
    pub broker: Arc<Broker>,
    /// Each link has a receiver until it has ended.
    pub phase: watch::Sender<LinkPhase>,
}

#[derive(Clone)]
pub struct Links(pub(super) Option<Arc<LinksState>>);
