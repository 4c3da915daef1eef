//! Operations on the home and its server.

pub mod doctor;
pub mod engine;
pub mod inbox;
