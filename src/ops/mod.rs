//! What a user can do, once, for every front end.

mod addressees;
pub mod agents;
pub mod doctor;
pub mod engine;
pub mod glance;
pub mod history;
pub mod identity;
pub mod inbox;
pub mod lookup;
pub mod marks;
pub mod members;
pub mod messages;
pub mod permits;
pub mod posting;
pub mod providers;
pub mod questions;
pub mod reading;
pub mod receipts;
pub mod search;
pub mod sessions;
pub mod sharing;
pub mod steering;
pub mod teams;
pub mod terminals;
pub mod waiting;
