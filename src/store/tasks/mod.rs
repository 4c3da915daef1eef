//! A channel's task board on disk: its log, a snapshot of what the log folds to, and its notes.
//!
//! The log has one *commit* on each line, and a commit has one or more *steps*, each of which
//! changes one task. To *fold* the log is to apply its commits in order, which gives the board. A
//! step is also posted in the channel as a *note*, unless it is quiet.

mod boards;
mod finished;
mod loaded;
mod log;
mod redaction;
mod shown;
mod snapshot;
mod stored;
mod writer;

pub use boards::Boards;
pub use finished::MAX_NEWEST_FINISHED;
pub use loaded::LoadedBoard;
pub use log::{encode, parse};
pub use shown::Shown;
