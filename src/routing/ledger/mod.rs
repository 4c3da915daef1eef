//! A channel's account of who has woken whom: its rounds, and the limits that end them.
//!
//! Entering a message twice changes nothing, so a crash may offer it again.

mod enter;
mod limits;
mod record;
mod round;
mod settle;

pub use record::{Arrival, DueNote, Ledger};
pub use round::{Cut, Place, Relay, Round, Wake};

#[cfg(test)]
mod tests;
