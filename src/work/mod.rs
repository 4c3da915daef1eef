//! A team's work in git: its `desk.toml`, a worktree for each member, and the steps of a landing.
//!
//! A member edits files in its own worktree. desk saves those files as a *snapshot*, which is a
//! commit on a ref of the user's repository. When the task is done, the landing queue has its change
//! applied to the target (`candidate.rs`), checked (`check.rs`) and published (`publish.rs`).
//!
//! The *tip* is the commit that the target branch is at. *Private files* are untracked files of the
//! user's, such as `.env`. Each worktree gets a copy of them, and they must never be committed.
//!
//! A function that runs the set-up or the check takes `is_wanted`. It polls that while the command
//! runs, and stops the command once it returns false.
//!
//! Every function here blocks, and can be repeated after a crash at any point.

pub mod base;
pub mod baseline;
pub mod candidate;
mod capture;
mod change;
pub mod check;
mod clashes;
mod copies;
pub mod diff;
pub mod dropped;
mod faults;
pub mod file;
pub mod footprint;
mod fresh;
mod hooks;
pub mod includes;
mod inventory;
mod lane_preparation;
mod local_git;
mod local_git_dir;
mod migrate;
pub mod neighbours;
pub mod news;
mod omitted;
mod paths;
mod prepare;
pub mod publish;
pub mod purge;
mod removal;
pub mod repository;
mod screen;
pub mod seed;
mod setup;
mod setup_edits;
pub mod shell;
mod sides;
mod snapshot;
pub mod starter;
mod submodule_edits;
mod submodules;
mod switch;
mod team_repo;
pub mod team_tasks;
mod worktree;
pub mod worktree_jobs;

pub use team_repo::TeamRepo;
pub use worktree::{CHECK, SHELL, Worktree};
