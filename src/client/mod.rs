//! How a front end has an operation run: in this process, or in a server over HTTP.

mod asking;
mod await_round;
mod await_tasks;
mod call;
mod connection;
mod detach;
mod relay;
mod remote;
mod server_link;
mod serving;

pub use asking::Asker;
pub use await_round::{Audience, Patience};
pub use connection::{Client, Endpoint};
pub use detach::READY;
