//! Operations on headless agents.

pub mod create;
pub mod fork;
pub mod permits;
pub mod providers;
pub mod steer;
