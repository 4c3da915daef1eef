//! What a user can do, once, for every front end.

pub mod access;
pub mod admin;
pub mod agent;
pub mod channel;
pub mod identity;
pub mod message;
pub mod session;
