//! Teams that work on a repository, from its `desk.toml`.

pub mod down;
pub mod init;
pub mod plan;
mod roster;
pub mod up;
