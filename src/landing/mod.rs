//! The rules of landing, with no I/O: the queue, what may land, and the commit's message.
//!
//! A [`LandingQueue`] belongs to one branch, the *target*, whose newest commit is the *tip*. It is
//! given [`LandingEvent`]s and the time, and returns [`LandingAction`]s for the server to carry out.
//!
//! A *candidate* is the commit that would land one task. The *stack* is a chain of candidates on
//! top of the tip. A *lane* is a worktree in which one check runs, on some prefix of the stack. When
//! a prefix passes, the target moves to its last candidate.
//!
//! | Question | File |
//! |---|---|
//! | What does an event do to the queue? | `queue.rs` |
//! | What is checked next? | `plan.rs` |
//! | When is a task to blame for a red check? | `evidence.rs` |
//! | What must not land, or only with a person's approval? | `screen.rs`, `protect.rs`, `weakening.rs` |

mod entry;
mod event;
mod evidence;
pub mod message;
pub mod own_edits;
mod plan;
pub mod protect;
mod queue;
pub mod screen;
mod state;
pub mod weakening;

pub use entry::EntryId;
pub use event::{
    BuildResult, Candidate, CheckFailure, CheckResult, LandingAction, LandingEvent, PublishResult,
    Submission, TaskNews,
};
pub use state::LandingQueue;
