//! The server as the bookkeeper of task boards.

pub mod endings;
mod fetch_scheduler;
mod landing;
mod landing_scheduler;
mod members;
mod prompts;
mod serial_worker;
mod service;
mod steering;
mod team_job;
mod worktrees;

pub use service::BoardService;
