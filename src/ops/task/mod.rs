//! The task board of each channel.

pub mod change;
pub mod duty;
pub mod list;
pub mod overview;
pub mod reading;
pub mod show;
pub mod sight;
pub mod wait;
mod workplace;
