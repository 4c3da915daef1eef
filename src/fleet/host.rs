//! What the links need from their server.

use crate::error::Kind;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{ChannelName, Conversation, Handle, MessageId};
use crate::{Error, Result};

/// Another host has delivered a message to one of its members, or has dropped it.
#[derive(Clone, Debug)]
pub struct Closing {
    pub channel: ChannelName,
    /// The message that was to be delivered.
    pub question: MessageId,
    pub member: Handle,
    pub was_delivered: bool,
}

/// The server, as the links see it. They call it from threads that may block.
pub trait FleetHost: Send + Sync {
    /// A link has written to this conversation, so intake should read it.
    fn changed(&self, conversation: Conversation);
    /// A delivery has ended on another host.
    fn closed(&self, closing: Closing);
    /// Returns the state of the server's queues, from which other hosts' inquiries are answered.
    fn statuses(&self) -> Result<Vec<QueueStatus>>;
}

pub fn cut_off(why: &str) -> Error {
    Error::new(
        Kind::NoServer,
        format!("this host is cut off from its fleet: {why}"),
    )
}
