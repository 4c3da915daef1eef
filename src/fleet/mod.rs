//! Channels that several homes share through a JetStream stream.
//!
//! The [`Bridge`] is what the engine sees, and needs no broker. The [`Links`] carry its work.

mod bridge;
mod config;

#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
pub use nats::Links;

#[cfg(not(feature = "nats"))]
mod without_nats;
#[cfg(not(feature = "nats"))]
pub use without_nats::Links;

pub use bridge::{Bridge, Carry, Contact, Origin, Port, Waking};
pub use config::{Credentials, Fleet, FleetChange};

use crate::error::Kind;
use crate::protocol::queue::Status;
use crate::protocol::{ChannelName, Conversation, Handle, MessageId};
use crate::{Error, Result};

/// Another host is done with a delivery.
#[derive(Clone, Debug)]
pub struct Closing {
    pub channel: ChannelName,
    pub question: MessageId,
    pub member: Handle,
    pub was_delivered: bool,
}

/// The server, as the links see it. They call it from threads that may block.
pub trait Site: Send + Sync {
    fn changed(&self, conversation: Conversation);
    fn closed(&self, closing: Closing);
    fn statuses(&self) -> Result<Vec<Status>>;
}

fn cut_off(why: &str) -> Error {
    Error::new(Kind::NoServer, format!("this host is cut off from its fleet: {why}"))
}

fn nowhere(channel: &ChannelName) -> Error {
    Error::not_found(format!("#{channel} is to be shared, and no host has it yet"))
        .hint(format!("create it on one, or if that is a typo: desk serve --unshare {channel}"))
}

fn not_built() -> Error {
    Error::refused("this desk was built without fleets")
        .hint("install it again with --features nats")
}
