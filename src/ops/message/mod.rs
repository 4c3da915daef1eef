//! Operations on messages.

pub mod addressees;
pub mod alarm;
pub mod answers;
pub mod ask;
pub mod change;
pub mod criteria;
pub mod drafts;
pub mod export;
pub mod files;
pub mod lookup;
pub mod post;
pub mod post_files;
pub mod react;
pub mod read;
pub mod reader;
pub mod round;
pub mod scroll;
pub mod search;
pub mod share;
pub mod star;
pub mod status;
pub mod views;
pub mod wait;
