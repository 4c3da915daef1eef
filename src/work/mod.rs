//! A team's work in git: its file, a worktree for each member, and the queue that lands changes.
//!
//! Everything here blocks, and can be repeated after a crash at any point.

mod caches;
mod candidate;
pub mod checks;
mod clashes;
pub mod diff;
pub mod file;
mod git;
pub mod queue;
pub mod relocation;
pub mod repository;
pub mod seats;
pub mod shell;
mod sides;
mod site;
mod snapshot;
pub mod starter;
mod target;
pub mod trespass;
mod upkeep;
mod worktree;

pub use site::Site;
pub use worktree::{CHECK, Worktree};
