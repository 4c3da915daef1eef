//! `state/index/`: what is derived from large channels, so that no command has to read them whole.
//!
//! The index only says where to look, and answers are read from the files. Before each use it is
//! checked against them. Whatever is in doubt is scanned, so it can be deleted at any time.
//!
//! `schema.sql` explains the tables. `chunks` fills them from a file, `checked` makes sure that
//! they are current before a query, and `indexer` keeps them current while a server runs.

mod barrier;
mod calls;
mod checked;
mod chunks;
mod database;
mod hint;
mod indexer;
mod open_calls;
mod reactions;
mod text;
mod threads;
mod time;

pub(crate) use barrier::DIR as BARRIERS;
pub use checked::{CheckedIndex, Need};
pub(crate) use database::{Index, path};
pub(crate) use hint::IndexHint;
pub use text::{CandidateRanges, SearchHints};
