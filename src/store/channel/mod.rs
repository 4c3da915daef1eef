//! A channel's folder: its members, bookmarks, attachments and settings.
//!
//! [`folder`] opens a channel for reading, and [`disk`] locks it for writing. [`cursor`] is a
//! reader's position in memory, [`cursors`] stores it, and [`unread`] moves it.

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
