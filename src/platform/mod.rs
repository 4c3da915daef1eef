//! All that depends on the operating system.

pub mod child;
pub mod tty;
