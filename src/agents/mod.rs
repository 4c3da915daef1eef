//! Headless agents over the Agent Client Protocol: providers, processes and turns.

mod attach;
mod background;
mod dialect;
mod edits;
mod failures;
mod frames;
mod host;
mod host_state;
mod link;
mod log;
mod options;
mod permissions;
mod plan;
mod policy;
mod preface;
pub mod providers;
mod request;
mod runner;
mod running;
mod spending;
mod toolbox;
mod tools;
mod turn;

pub use attach::list_models;
pub use failures::AgentError;
pub use host::AgentHost;
pub use plan::AgentPlan;
pub use request::{AskWith, Hosting, Image, LateResults, TurnRequest};
pub use running::CANCEL_GRACE;
