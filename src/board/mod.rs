//! A channel's tasks, as a state machine with no I/O.
//!
//! [`BoardCommit`]s are folded into a [`Board`]. A member's order and the server's chores each add steps
//! to a [`BoardTransaction`], which becomes the next event.

pub mod commands;
mod event;
mod fold;
mod landing;
pub mod next;
pub mod notes;
pub mod scheduler;
mod task;
mod transaction;

pub use event::{BlockCause, BoardCommit, TaskEvent, TaskStep};
pub use fold::{Board, FinishReport, Outline, TaskSource};
pub use landing::{LandingOutcome, LandingPolicy};
pub use task::{Block, Task, TaskPrompt};
pub use transaction::BoardTransaction;

/// After this many failed attempts, a task waits for a person.
pub const MAX_ATTEMPTS: u32 = 3;

/// How often agents may put one task back to work before a person must.
pub const MAX_RETURNS: u32 = 3;

/// How often in a row a prompt is given again because its turn was lost.
pub const MAX_REPEATS: u32 = 5;

/// How many tasks agents may add for one request of a person.
pub const MAX_BY_AGENTS: usize = 50;
