//! What the links of one server share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::broker::{Broker, JetStream};
use crate::error::Kind;
use crate::fleet::bridge::{Bridge, Contact, Port};
use crate::fleet::host::cut_off;
use crate::protocol::ChannelName;
use crate::store::Disk;
use crate::{Error, Result};

/// How long a keyed post, a conditional post or one request about a board may wait for the broker.
/// A command waits longer for its server, so it gets this failure and not a timeout of its own.
const AGREEMENT_TIMEOUT: Duration = Duration::from_secs(4);

/// How far the server has got in stopping its links. The phases follow in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkPhase {
    Running,
    /// Each link sends what it has left, and ends.
    Stopping,
    /// Each link gives up at once.
    Stopped,
}

pub(super) struct LinksState {
    pub disk: Disk,
    pub bridge: Bridge,
    pub broker: Arc<Broker>,
    /// Each link holds a receiver until it has ended, so this closes when all links have.
    pub phase: watch::Sender<LinkPhase>,
}

/// The links of all shared channels. A home that is in no fleet has none.
#[derive(Clone)]
pub struct Links(pub(super) Option<Arc<LinksState>>);

impl Links {
    /// Returns `None` unless this server shares the channel.
    pub(super) fn of_channel(&self, channel: &ChannelName) -> Option<(&LinksState, &Port)> {
        let state = self.0.as_deref()?;
        let port = state.bridge.port(channel)?;
        Some((state, port))
    }
}

impl LinksState {
    /// Returns the stream, once a channel's link has caught up with it.
    pub(super) fn stream_in_step(&self, port: &Port, deadline: Instant) -> Result<JetStream> {
        within(deadline, wait_until_caught_up(port))?;
        within(deadline, self.broker.stream())
    }
}

async fn wait_until_caught_up(port: &Port) -> Result<()> {
    let mut contact = port.contact.subscribe();
    let settled = contact
        .wait_for(|contact| *contact != Contact::CatchingUp)
        .await;
    match settled.as_deref() {
        Ok(Contact::Lost(why)) => Err(Error::new(Kind::NoServer, why)),
        _ => Ok(()),
    }
}

/// Returns the deadline of an agreement that starts now.
pub(super) fn new_deadline() -> Instant {
    Instant::now() + AGREEMENT_TIMEOUT
}

/// Blocks this thread until `work` is done, or fails at the deadline.
pub(super) fn within<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    let left = deadline.saturating_duration_since(Instant::now());
    Handle::current().block_on(async {
        timeout(left, work)
            .await
            .map_err(|_| cut_off("no agreement was reached in time"))?
    })
}
