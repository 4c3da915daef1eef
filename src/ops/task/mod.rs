//! The task board of each channel.

pub mod add_files;
pub mod availability;
pub mod change;
pub mod duty;
pub mod list;
pub mod news;
pub mod overview;
pub mod plan;
pub mod show;
pub mod view;
mod vouch;
pub mod wait;
mod workplace;
