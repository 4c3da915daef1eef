//! Operations on terminals and command sessions.

pub mod find;
pub mod guard;
pub mod hook;
pub mod launch;
pub mod memory;
pub mod peek;
pub mod probe;
pub mod register;
pub mod run;
pub mod stop;
pub mod survey;
