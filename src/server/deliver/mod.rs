//! Delivers what is queued for one session.

pub mod attempt;
pub mod compose;
