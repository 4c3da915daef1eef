//! What a user can do, once, for every front end.

pub mod engine;
pub mod identity;
pub mod lookup;
pub mod members;
pub mod messages;
pub mod posting;
pub mod reading;
pub mod sessions;
