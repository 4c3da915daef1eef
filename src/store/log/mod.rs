//! One conversation file: scanning it, appending to it and rewriting it.
//!
//! A conversation is a markdown file of blocks, one for each message. People, git and scripts may
//! change the file without desk's lock. Such a program is called an outside writer here, and much
//! of this module exists so that its changes lose no message and hide none from a reader.
//!
//! Start with [`scanner`], which finds the blocks, and [`messages`], which writes them.

pub mod answer_ids;
pub(crate) mod arrivals;
pub mod bookmark;
pub mod check;
pub mod count;
pub mod deletions;
pub mod excerpts;
pub(crate) mod extent;
pub mod find_by_id;
pub mod if_latest;
pub mod matches;
pub mod messages;
pub mod post_keys;
pub mod reading;
pub mod rescue;
pub mod reverse_reader;
pub mod rewrite;
pub mod scanner;
pub mod threads;
pub(crate) mod window;
mod zone_table;
pub mod zones;
