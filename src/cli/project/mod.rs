//! `init`, `up` and `down`, which both commands have, and finding the team of the current folder.

pub mod down;
pub mod init;
mod location;
pub mod up;

pub use location::{channel_or_team_here, current_dir, team_here};
