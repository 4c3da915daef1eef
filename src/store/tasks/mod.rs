//! A channel's task board on disk: its log, a snapshot of what the log folds to, and its notes.

mod boards;
mod log;
mod redaction;
mod snapshot;

pub use boards::Boards;
pub use log::{LoadedBoard, encode, parse};
