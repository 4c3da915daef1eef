//! The MCP servers on stdio: `desk mcp` has the channel and task tools, and `ta mcp` its own
//! tools.
//!
//! Like the other front ends, they only build operations and show the replies. The doc comments on
//! the fields of a tool's arguments go into its schema, so the model reads them.

mod arguments;
pub mod channel_tools;
mod common_tasks;
mod reply;
mod server;
pub mod ta_tools;
mod task_tools;

pub use server::serve;
