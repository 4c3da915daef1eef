//! How a prompt reaches a session, and what can be seen of the session.

mod exec;
mod port;
mod registered;

pub use crate::protocol::session::queue::{Delivery, Obstacle};
pub use port::Transport;
pub use registered::Registered;
