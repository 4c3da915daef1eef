//! The fleet's side of a server: a thread for each shared channel, over one connection.

mod agreement;
mod batch;
mod boards;
mod broker;
mod erasure;
mod inquiry;
mod joining;
mod link;
mod links;
mod progress;
mod receiving;
mod roster;
mod sending;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use self::broker::Broker;
use self::link::ChannelLink;
use self::links::{LinkPhase, LinksState};
use super::bridge::{Bridge, Contact};
use super::host::FleetHost;
use crate::Result;
use crate::runtime::spawn_thread;
use crate::store::Disk;

pub use links::Links;

/// How long to wait for the broker's first reply, so that a wrong address is reported at start.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a stopping server may spend sending what is left. What is not sent stays on disk.
const STOP_GRACE: Duration = Duration::from_secs(2);

impl Links {
    pub async fn start(disk: &Disk, bridge: &Bridge, server: Arc<dyn FleetHost>) -> Result<Self> {
        let Some(fleet) = bridge.fleet.clone() else {
            return Ok(Self(None));
        };
        let broker = Arc::new(Broker::new(fleet));
        let phase = watch::Sender::new(LinkPhase::Running);
        for port in bridge.ports() {
            let link = ChannelLink {
                disk: disk.clone(),
                port: port.clone(),
                broker: broker.clone(),
                server: server.clone(),
                phase: phase.subscribe(),
                runtime: Handle::current(),
            };
            spawn_thread("link", move || link.run())?;
        }

        let state = Arc::new(LinksState {
            disk: disk.clone(),
            bridge: bridge.clone(),
            broker,
            phase,
        });
        tokio::spawn(inquiry::serve(state.clone(), server));

        let _ = timeout(FIRST_CONTACT_TIMEOUT, wait_for_first_contact(bridge)).await;
        Ok(Self(Some(state)))
    }

    /// Stops the links. No link writes after this returns.
    pub async fn stop(&self) {
        let Some(LinksState { phase, .. }) = self.0.as_deref() else {
            return;
        };
        phase.send_replace(LinkPhase::Stopping);
        let _ = timeout(STOP_GRACE, phase.closed()).await;
        phase.send_replace(LinkPhase::Stopped);
        phase.closed().await;
    }
}

/// Waits until each link has caught up, or has failed.
async fn wait_for_first_contact(bridge: &Bridge) {
    let waits = bridge.ports().map(async |port| {
        let mut contact = port.contact.subscribe();
        let _ = contact
            .wait_for(|contact| *contact != Contact::CatchingUp)
            .await;
    });
    futures::future::join_all(waits).await;
}
