//! Channels that several homes share through a JetStream stream.
//!
//! The engine sees only the [`Bridge`], which queues messages on disk and needs no broker. The
//! [`Links`] send those messages to the broker, and write what other hosts have sent.
//!
//! ```text
//! intake ─► port ─► link ─► stream ─► another host's link ─► its files ─► its intake
//! ```
//!
//! A *host* is one home in the fleet. Each shared channel has a [`Port`], which holds its queues,
//! and a *link*, which is the thread that keeps the channel in step with the stream. A link
//! publishes *batches* of changes, and a *position* is a message's sequence number in the stream.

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
