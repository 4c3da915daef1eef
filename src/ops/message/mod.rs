//! Operations on messages.

pub mod addressees;
pub mod answers;
pub mod ask;
pub mod lookup;
pub mod post;
pub mod post_files;
pub mod react;
pub mod read;
pub mod reader;
pub mod search;
pub mod share;
pub mod status;
pub mod wait;
