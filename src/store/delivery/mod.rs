//! What the server keeps in order to deliver: sessions, queues, and what it has seen.

pub mod addressing;
pub mod adoption;
pub mod briefed;
pub mod briefings;
pub mod claims;
pub mod events;
pub mod foreign;
pub mod pauses;
pub mod queues;
pub mod rosters;
pub mod runs;
pub mod seen;
pub mod sessions;
pub mod sweep;
pub mod terminals;
pub mod waits;
