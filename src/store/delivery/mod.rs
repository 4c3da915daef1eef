//! What the server keeps in order to deliver: sessions, queues, rounds, and what it has seen.

pub mod addressing;
pub mod briefings;
pub mod queues;
pub mod rounds;
pub mod runs;
pub mod seen;
pub mod sessions;
pub mod sweep;
