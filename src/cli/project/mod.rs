//! `init`, `up` and `down`, which both commands have, and finding the team of the current folder.

mod down;
mod init;
mod location;
mod up;

pub use down::Down;
pub use init::Init;
pub use location::{channel_or_team_here, current_dir, team_here, team_of_sandbox};
pub use up::Up;
