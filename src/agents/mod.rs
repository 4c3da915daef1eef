//! Headless agents over the Agent Client Protocol: providers, processes and turns.

mod attach;
mod background;
mod dialect;
mod edits;
mod failures;
mod frames;
mod host;
mod link;
mod log;
mod options;
mod permissions;
mod plan;
mod policy;
mod preface;
pub mod providers;
mod runner;
mod running;
mod toolbox;
mod tools;
mod turn;

pub use attach::list_models;
pub use host::{AskWith, Host, Hosting, Image, LateResults, Request};
pub use plan::Plan;
pub use running::CANCEL_GRACE;
