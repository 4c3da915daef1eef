//! Operations on channels and their members.

pub mod check;
pub mod join;
pub mod list;
pub mod manage;
pub mod members;
pub mod newcomer;
pub mod overview;
pub mod with_lead;
