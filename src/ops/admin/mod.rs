//! Operations on the home and its server.

pub mod doctor;
pub mod engine;
pub mod events;
pub mod inbox;
pub mod server;
pub mod tokens;
