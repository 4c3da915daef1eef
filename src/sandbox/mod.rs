//! The boundary between the code that a team's agents write and the user's machine.
//!
//! ```text
//! agent's program ─► wrapper ─► init ─► command      init and the commands are confined
//!                              monitor ◄──┘          the monitor is their proxy, and ends them
//! ```
//!
//! A *wrapper* is a script that the agent's program runs in place of `bash` or `git`. *Init* is the
//! sandbox's first process, which starts each command that a wrapper sends. The *monitor* starts
//! init, and stays outside.
//!
//! Each worktree has a sandbox of its own. A member's lasts from its first command until its task
//! ends. The set-up and the check get a new one for each run.
//!
//! The wrapper, init and the monitor are all this program, started again with a role.

mod bridge;
mod commands;
mod helper;
mod identity;
mod init;
mod lifecycle;
mod member;
mod mirrors;
mod monitor;
mod one_shot;
mod policy;
mod private_home;
mod proxy;
pub mod refusal;
mod resolver;
mod role;
mod secrets;
mod strays;
pub mod survey;
mod toolchains;
mod wrappers;

pub use helper::serve_if_asked;
pub use identity::Sandbox;
pub use member::Membership;
pub use one_shot::{command_under, run_and_report_refusals};
pub use policy::{Purpose, SandboxPolicy, neighbours_of, private_folder};
pub use secrets::Secrets;
pub use strays::end_strays;
pub use wrappers::SandboxWrappers;
