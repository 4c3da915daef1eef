//! The boundary between the code that a team's agents write and the user's machine.
//!
//! ```text
//! agent's program ─► wrapper ─► init ─► command      init and the commands are confined
//!                               keeper ◄──┘          the keeper is their proxy, and ends them
//! ```
//!
//! Each worktree has a sandbox of its own. A member's lasts from its first command until its task
//! ends. The set-up and the check get a new one for each run.

mod bridge;
mod entrance;
mod helper;
mod init;
mod lifecycle;
mod member;
mod mirrors;
mod monitor;
mod policy;
mod proxy;
pub mod refusal;
mod resolver;
mod secrets;
mod strays;
pub mod survey;
mod toolchains;

pub use entrance::Entrance;
pub use helper::{command_under, run_telling, serve_if_asked};
pub use lifecycle::Sandbox;
pub use member::Membership;
pub use policy::{Purpose, SandboxPolicy, private_folder};
pub use secrets::Secrets;
pub use strays::end_strays;
