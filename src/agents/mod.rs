//! Headless agents over the Agent Client Protocol: providers, processes and turns.

mod attach;
mod dialect;
mod frames;
mod host;
mod link;
mod options;
mod permissions;
mod policy;
mod preface;
pub mod providers;
mod runner;
mod running;
mod toolbox;
mod tools;
mod turn;

pub use attach::list_models;
pub use host::{Host, Hosting, Request};
pub use running::CANCEL_GRACE;
