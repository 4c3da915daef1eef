//! What callers and the server say to each other: the table of operations, requests and replies.

pub mod address;
pub mod operations;
pub mod queries;
pub mod wire;
