//! `status` across hosts: only a member's own host knows what is held, and what is read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::links::{Links, LinksState};
use crate::error::Kind;
use crate::fleet::host::FleetHost;
use crate::ops::message::status;
use crate::ports::Parts;
use crate::protocol::message::marks::Address;
use crate::protocol::message::receipt::{Receipt, ReceiptState};
use crate::protocol::{Conversation, HostName, MessageId};
use crate::runtime::blocking;
use crate::store::Storage;

const PATIENCE: Duration = Duration::from_secs(1);

/// Returns a host's inquiry subject. It is outside the stream's subjects, so nothing is stored.
fn subject(host: &HostName) -> String {
    format!("desk-status.{host}")
}

pub async fn answer(shared: Arc<LinksState>, site: Arc<dyn FleetHost>) -> Option<()> {
    let client = loop {
        match shared.broker.client().await {
            Ok(client) => break client,
            Err(_) => sleep(PATIENCE).await,
        }
    };
    let mut requests = client
        .subscribe(subject(&shared.broker.fleet.host))
        .await
        .ok()?;
    loop {
        let request = requests.next().await?;
        let about = serde_json::from_slice::<Address>(&request.payload).ok();
        let about = about.filter(|about| shared.bridge.port(&about.conversation.channel).is_some());
        let Some((Address { conversation, id }, reply)) = about.zip(request.reply) else {
            continue;
        };
        let disk = shared.disk.clone();
        let site = site.clone();
        let found = match blocking(move || {
            status::receipts(
                disk.home(),
                &Parts::standard(disk.home()),
                &conversation,
                &id,
                &site.statuses()?,
            )
        })
        .await
        {
            Err(error) if error.kind != Kind::NotFound => continue,
            found => found.ok(),
        };
        let _ = client
            .publish(reply, serde_json::to_vec(&found).ok()?.into())
            .await;
    }
}

impl Links {
    /// Asks other hosts for their receipts. If a host does not answer, what it last said stands.
    /// Call this from a thread that may block.
    pub fn ask_hosts(&self, at: &Conversation, id: &MessageId, receipts: &mut [Receipt]) {
        let Some(LinksState { disk, broker, .. }) = self.0.as_deref() else {
            return;
        };
        let Ok(channel) = disk.channel(&at.channel) else {
            return;
        };
        let host_of =
            |receipt: &Receipt| Some(&channel.member(&receipt.member)?.away.as_ref()?.host);
        let about = Address {
            conversation: at.clone(),
            id: id.clone(),
        };
        let ask = async |host: &HostName| {
            let reply = broker
                .client()
                .await
                .ok()?
                .request(subject(host), serde_json::to_vec(&about).ok()?.into())
                .await
                .ok()?;
            serde_json::from_slice::<Option<Vec<Receipt>>>(&reply.payload).ok()
        };
        let hosts: BTreeSet<_> = receipts.iter().filter_map(host_of).collect();
        let asked = hosts
            .into_iter()
            .map(async |host| Some((host, timeout(PATIENCE, ask(host)).await.ok()??)));
        for (host, theirs) in Handle::current()
            .block_on(futures::future::join_all(asked))
            .into_iter()
            .flatten()
        {
            for receipt in receipts
                .iter_mut()
                .filter(|receipt| host_of(receipt) == Some(host))
            {
                match theirs
                    .as_ref()
                    .map(|theirs| theirs.iter().find(|other| other.member == receipt.member))
                {
                    Some(Some(other)) => {
                        *receipt = Receipt {
                            session_id: None,
                            ..other.clone()
                        }
                    }
                    Some(None) => {}
                    None => {
                        (receipt.state, receipt.reason) =
                            (ReceiptState::Queued, Some(format!("on its way to {host}")));
                    }
                }
            }
        }
    }
}
