//! A channel's task board on disk: its log, a snapshot of what the log folds to, and its notes.

mod boards;
mod finished;
mod loaded;
mod log;
mod redaction;
mod snapshot;
mod stored;
mod writer;

pub use boards::Boards;
pub use finished::MAX_NEWEST_FINISHED;
pub use loaded::LoadedBoard;
pub use log::{encode, parse};
