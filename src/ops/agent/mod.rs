//! Operations on headless agents.

pub mod assistant;
pub mod change;
pub mod changes;
pub mod choices;
pub mod create;
pub mod delete;
pub mod fork;
pub mod history;
pub mod permits;
pub mod providers;
pub mod show;
pub mod steer;
pub mod stop;
