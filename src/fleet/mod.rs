//! Channels that several homes share through a JetStream stream.
//!
//! The engine sees only the [`Bridge`], which queues messages on disk and needs no broker. The
//! [`Links`] send those messages to the broker, and write what other hosts have sent.

mod bridge;
mod host;

#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
pub use nats::Links;

#[cfg(not(feature = "nats"))]
mod without_nats;
#[cfg(not(feature = "nats"))]
pub use without_nats::Links;

pub use bridge::{Bridge, Contact, MessageOrigin, MessageRouting, Port, RemoteWake};
pub use host::{Closing, FleetHost};
