//! A channel's folder: its members, bookmarks, attachments and settings.

pub mod archive;
pub mod attachments;
pub mod cursor;
pub mod cursors;
pub mod disk;
pub mod drafts;
pub mod folder;
mod git;
pub mod lifecycle;
pub(crate) mod locks;
pub mod marks;
pub mod members;
pub mod questions;
pub mod reactions;
pub mod roster;
mod surveys;
pub mod tidy;
pub mod transaction;
pub mod unread;
pub mod watch;
