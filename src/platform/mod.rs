//! All that depends on the operating system.

pub mod awake;
pub mod child;
pub mod clock;
pub mod descriptors;
pub mod path_rules;
pub mod pipes;
pub mod process;
pub mod process_info;
pub mod reaper;
pub mod signals;
pub mod socket;
pub mod tty;
pub mod user_terminal;

// These two make no system call, so their tests run on Linux too.
#[cfg(any(target_os = "macos", test))]
mod procargs;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

// One module for each system, both with the same items.
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
pub mod system;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("desk is written for Linux and macOS");
