//! What the links need from their server.

use crate::error::Kind;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{ChannelName, Conversation, Handle, MessageId};
use crate::{Error, Result};

/// Another host has delivered a message to one of its members, or has dropped it.
#[derive(Clone, Debug)]
pub struct Closing {
    pub channel: ChannelName,
    pub question: MessageId,
    pub member: Handle,
    pub was_delivered: bool,
}

/// The server, as the links see it. They call it from threads that may block.
pub trait FleetHost: Send + Sync {
    fn changed(&self, conversation: Conversation);
    fn closed(&self, closing: Closing);
    fn statuses(&self) -> Result<Vec<QueueStatus>>;
}

pub fn cut_off(why: &str) -> Error {
    Error::new(
        Kind::NoServer,
        format!("this host is cut off from its fleet: {why}"),
    )
}
