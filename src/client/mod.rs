//! How a front end has an operation run: in this process, or in a server over HTTP.
//!
//! Without `DESK_TOKEN`, a [`Client`] works on the home's files, and calls the home's own server
//! only for what needs it. With a token the client is *remote*: every operation that a member may
//! call goes to a server, which is the one in `DESK_API`, or else this home's.

mod asker;
mod await_round;
mod await_tasks;
mod call;
mod connection;
mod detach;
mod relay;
mod remote;
mod retry;
mod server_link;
mod serving;

pub use asker::Asker;
pub use await_round::{RoundObserver, RoundWaitOptions};
pub use connection::{Client, Endpoint};
pub use detach::READY_PREFIX;
