//! Channels that several homes share through a JetStream stream.
//!
//! The [`Bridge`] is what the engine sees, and needs no broker. The [`Links`] carry its work.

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

pub use bridge::{Bridge, Carry, Contact, MessageOrigin, Port, RemoteWake};
pub use host::{Closing, FleetHost};
