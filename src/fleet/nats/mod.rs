//! The fleet's side of a server: a thread for each shared channel, over one connection.

mod agreement;
mod batch;
mod boards;
mod broker;
mod inquiry;
mod link;
mod links;
mod receiving;
mod roster;
mod sending;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use self::broker::Broker;
use self::link::{ChannelLink, LinkPhase};
use self::links::LinksState;
use super::bridge::{Bridge, Contact};
use super::host::FleetHost;
use crate::Result;
use crate::runtime::spawn_thread;
use crate::store::Disk;

pub use links::Links;

/// How long to wait for the broker's first reply, so that a wrong address is reported at start.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// How long a stopping server may spend sending what is left. What is not sent stays on disk.
const STOP_GRACE: Duration = Duration::from_secs(2);

impl Links {
    pub async fn start(disk: &Disk, bridge: &Bridge, site: Arc<dyn FleetHost>) -> Result<Self> {
        let Some(fleet) = bridge.fleet.clone() else {
            return Ok(Self(None));
        };
        let broker = Arc::new(Broker::new(fleet));
        let phase = watch::Sender::new(LinkPhase::Running);
        for port in bridge.ports() {
            let disk = disk.clone();
            let port = port.clone();
            let broker = broker.clone();
            let site = site.clone();
            let link = ChannelLink {
                disk,
                port,
                broker,
                site,
                phase: phase.subscribe(),
                runtime: Handle::current(),
            };
            spawn_thread("link", move || link.run())?;
        }
        let shared = Arc::new(LinksState {
            disk: disk.clone(),
            bridge: bridge.clone(),
            broker,
            phase,
        });
        tokio::spawn(inquiry::answer(shared.clone(), site));
        let heard = bridge.ports().map(async |port| {
            drop(
                port.contact
                    .subscribe()
                    .wait_for(|it| *it != Contact::CatchingUp)
                    .await,
            );
        });
        let _ = timeout(FIRST_CONTACT, futures::future::join_all(heard)).await;
        Ok(Self(Some(shared)))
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
