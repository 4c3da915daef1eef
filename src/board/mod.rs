//! A channel's tasks, as a state machine with no I/O.
//!
//! A board's log is a list of [`BoardCommit`]s, which are folded into a [`Board`]. A member's
//! command and the server's scheduler each add steps to a [`BoardTransaction`], which becomes the
//! next commit. Where the code counts or numbers a board's *events*, it means these commits.
//!
//! A task's *holder* is the member that has claimed it. A *note* is the message by `@desk` that
//! announces a step, and a task's *prompt* is the last note that has woken members for it.
//!
//! | Question | File |
//! |---|---|
//! | May this member have this task, and why not? | `eligibility.rs` |
//! | What happens when a member's turn ends? | `turns.rs` |
//! | What moves this task next? | `outlook.rs` |

pub mod commands;
mod eligibility;
mod event;
mod fold;
mod inbox;
mod landing;
mod next_step;
pub mod notes;
mod outlook;
mod policy;
pub mod reconcile;
pub mod scheduler;
mod task;
mod transaction;
pub mod turns;

pub use eligibility::AvailabilityProbe;
pub use event::{BlockCause, BoardCommit, HoldCause, Request, TaskEvent, TaskStep};
pub use fold::{Board, FinishReport, Outline, TaskSource};
pub use landing::LandingOutcome;
pub use next_step::NextStep;
pub use outlook::{MemberStates, Outlook};
pub use policy::LandingPolicy;
pub use task::{Block, Task, TaskHold, TaskPrompt};
pub use transaction::BoardTransaction;

/// After this many failed attempts, a task waits for a person.
pub const MAX_ATTEMPTS: u32 = 3;

/// How often agents may put one task back to work before a person must.
pub const MAX_RETURNS: u32 = 3;

/// How often in a row a prompt is given again because its turn was lost.
pub const MAX_REPEATS: u32 = 5;

/// How many tasks agents may add for one request of a person.
pub const MAX_TASKS_BY_AGENTS: usize = 50;
