//! The server as the bookkeeper of task boards.

pub mod endings;
mod members;
mod prompts;
mod serial_worker;
mod service;
mod warnings;
mod worktrees;

pub use service::BoardService;
