//! Teams that work on a repository, from its `desk.toml`.

pub mod coverage;
pub mod down;
pub mod init;
mod panes;
pub mod plan;
pub mod purge;
mod roster;
pub mod sandbox;
pub mod up;
