//! Operations on the home and its server.

pub mod budgets;
pub mod doctor;
pub mod engine;
pub mod events;
pub mod inbox;
pub mod needs;
pub mod presence;
mod program_checks;
pub mod queues;
pub mod recap;
pub mod server;
pub mod status;
pub mod tokens;
pub mod usage;
