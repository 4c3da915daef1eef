//! All that depends on the operating system.

pub mod bounds;
pub mod child;
pub mod clock;
pub mod process;
mod process_info;
pub mod signals;
pub mod tty;
pub mod user_terminal;

// One file for each system, all with the same functions.
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
pub mod system;
