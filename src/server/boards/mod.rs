//! The server as the bookkeeper of task boards.

mod crew;
pub mod endings;
mod foreman;
mod keeper;
mod warnings;

pub use keeper::BoardKeeper;
