//! A team's work in git: its file, a worktree for each member, and the queue that lands changes.
//!
//! Everything here blocks, and can be repeated after a crash at any point.

mod candidate;
mod capture;
pub mod checks;
mod clashes;
pub mod diff;
pub mod file;
mod git;
mod linked;
mod own_git;
pub mod queue;
pub mod repository;
pub mod shell;
mod sides;
mod snapshot;
pub mod starter;
mod target;
mod team_repo;
pub mod trial;
mod upkeep;
mod worktree;
pub mod worktree_jobs;

pub use team_repo::TeamRepo;
pub use worktree::{CHECK, SHELL, Worktree};
