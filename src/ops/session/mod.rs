//! Operations on terminals and command sessions.

pub mod hook;
pub mod register;
pub mod run;
