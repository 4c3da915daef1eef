//! Asks other hosts for a message's receipts, and answers them. Only a member's own host knows what
//! is held for that member, and what it has read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::broker::Broker;
use super::links::{Links, LinksState};
use crate::Result;
use crate::error::Kind;
use crate::fleet::host::FleetHost;
use crate::ops::message::status;
use crate::ports::Parts;
use crate::protocol::message::marks::Address;
use crate::protocol::message::receipt::{Receipt, ReceiptState};
use crate::protocol::{Channel, Conversation, HostName, MessageId};
use crate::runtime::blocking;
use crate::store::{Home, Storage};

const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_BACKOFF: Duration = Duration::from_secs(1);

/// A host's receipts for a message, or `None` if the message has not reached that host.
type InquiryReply = Option<Vec<Receipt>>;

/// Returns a host's inquiry subject. It is outside the stream's subjects, so nothing is stored.
fn subject(host: &HostName) -> String {
    format!("desk-status.{host}")
}

/// Answers other hosts' inquiries, for as long as the subscription lasts.
pub async fn serve(state: Arc<LinksState>, server: Arc<dyn FleetHost>) {
    let client = loop {
        match state.broker.client().await {
            Ok(client) => break client,
            Err(_) => sleep(CONNECT_BACKOFF).await,
        }
    };
    let Ok(mut requests) = client.subscribe(subject(&state.broker.fleet.host)).await else {
        return;
    };

    while let Some(request) = requests.next().await {
        if let Some(reply_subject) = request.reply
            && let Some(reply) = answer(&state, server.clone(), &request.payload).await
        {
            let _ = client.publish(reply_subject, reply.into()).await;
        }
    }
}

/// Returns the encoded reply, or `None` if the request is to go unanswered.
async fn answer(state: &LinksState, server: Arc<dyn FleetHost>, request: &[u8]) -> Option<Vec<u8>> {
    let message: Address = serde_json::from_slice(request).ok()?;
    // Other hosts may ask only about shared channels.
    state.bridge.port(&message.conversation.channel)?;

    let disk = state.disk.clone();
    let found = blocking(move || local_receipts(disk.home(), &*server, &message)).await;
    let reply: InquiryReply = match found {
        Ok(receipts) => Some(receipts),
        Err(error) if error.kind == Kind::NotFound => None,
        Err(_) => return None,
    };
    serde_json::to_vec(&reply).ok()
}

fn local_receipts(home: &Home, server: &dyn FleetHost, message: &Address) -> Result<Vec<Receipt>> {
    let parts = Parts::standard(home);
    let statuses = server.statuses()?;
    status::receipts(home, &parts, &message.conversation, &message.id, &statuses)
}

/// Returns `None` if the host gives no usable reply.
async fn ask(broker: &Broker, host: &HostName, message: &Address) -> Option<InquiryReply> {
    let client = broker.client().await.ok()?;
    let request = serde_json::to_vec(message).ok()?;
    let reply = client.request(subject(host), request.into()).await.ok()?;
    serde_json::from_slice(&reply.payload).ok()
}

/// Returns the host of a receipt's member, unless that is this host.
fn remote_host<'a>(channel: &'a Channel, receipt: &Receipt) -> Option<&'a HostName> {
    let location = channel.member(&receipt.member)?.away.as_ref()?;
    Some(&location.host)
}

/// Replaces a receipt with what the member's own host says. The session's name means nothing on
/// this host, so it is left out.
fn update_receipt(receipt: &mut Receipt, host: &HostName, reply: &InquiryReply) {
    let Some(theirs) = reply else {
        receipt.state = ReceiptState::Queued;
        receipt.reason = Some(format!("on its way to {host}"));
        return;
    };
    if let Some(theirs) = theirs.iter().find(|theirs| theirs.member == receipt.member) {
        *receipt = Receipt {
            session_id: None,
            ..theirs.clone()
        };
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

        let message = Address {
            conversation: at.clone(),
            id: id.clone(),
        };
        let hosts: BTreeSet<_> = receipts
            .iter()
            .filter_map(|receipt| remote_host(&channel, receipt))
            .collect();
        let replies = Handle::current().block_on(async {
            let inquiries = hosts
                .iter()
                .map(|host| timeout(REPLY_TIMEOUT, ask(broker, host, &message)));
            join_all(inquiries).await
        });

        for (host, reply) in hosts.into_iter().zip(replies) {
            let Ok(Some(reply)) = reply else {
                continue;
            };
            for receipt in &mut *receipts {
                if remote_host(&channel, receipt) == Some(host) {
                    update_receipt(receipt, host, &reply);
                }
            }
        }
    }
}
