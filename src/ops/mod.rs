//! What a user can do, once, for every front end.

pub mod agents;
pub mod doctor;
pub mod engine;
pub mod history;
pub mod identity;
pub mod lookup;
pub mod members;
pub mod messages;
pub mod permits;
pub mod posting;
pub mod providers;
pub mod reading;
pub mod receipts;
pub mod sessions;
pub mod steering;
pub mod teams;
pub mod terminals;
