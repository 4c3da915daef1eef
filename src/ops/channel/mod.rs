//! Operations on channels and their members.

pub mod members;
pub mod overview;
pub mod teams;
