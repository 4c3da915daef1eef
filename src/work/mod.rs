//! A team's work in git: its `desk.toml`, a worktree for each member, and the landing queue.
//!
//! A member edits files in its own worktree. desk saves those files as a *snapshot*, which is a
//! commit on a ref of the user's repository. When the task is done, the queue merges its snapshot
//! with the target branch, runs the check on the result, and moves the target if the check passes.
//!
//! The *tip* is the commit that the target branch is at. *Private files* are untracked files of the
//! user's, such as `.env`. Each worktree gets a copy of them, and they must never be committed.
//!
//! A function that runs the set-up or the check takes `is_wanted`. It polls that while the command
//! runs, and stops the command once it returns false.
//!
//! Every function here blocks, and can be repeated after a crash at any point.

pub mod baseline;
mod candidate;
mod capture;
pub mod checks;
mod clashes;
pub mod diff;
pub mod file;
mod git;
mod local_git;
mod migrate;
mod paths;
mod prepare;
pub mod queue;
mod removal;
pub mod repository;
mod setup;
pub mod shell;
mod sides;
mod snapshot;
pub mod starter;
mod target;
mod team_repo;
mod worktree;
pub mod worktree_jobs;

pub use team_repo::TeamRepo;
pub use worktree::{CHECK, SHELL, Worktree};
