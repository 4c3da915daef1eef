//! Runs headless agents over the Agent Client Protocol (ACP).
//!
//! An [`AgentHost`] gives each agent a `runner`, which takes that agent's turns one after another.
//! For each turn, the runner makes a `plan` of how to start the agent, gets a `process` and a
//! `session` that fit the plan, and sends the prompt. `turn` folds the agent's updates into steps,
//! `running` shows and records them, and `turn_end` decides when the turn is over.

mod background;
mod configure;
mod dialect;
mod edits;
mod failures;
mod frames;
mod host;
mod host_state;
mod inbox;
mod interruption;
mod limits;
mod log;
mod mcp_server;
mod models;
mod options;
mod permissions;
mod plan;
mod policy;
mod process;
mod prompt;
pub mod providers;
mod request;
mod runner;
mod running;
mod session;
mod spending;
mod tool_call;
mod turn;
mod turn_end;

pub use failures::AgentError;
pub use host::AgentHost;
pub use models::list_models;
pub use plan::AgentPlan;
pub use request::{AskWith, Hosting, Image, LateResults, TurnRequest};
pub use turn_end::CANCEL_GRACE;
