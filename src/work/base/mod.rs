//! Keeps the target up with the user's branch, which is called the *base*.
//!
//! The base and its upstream are the *sources*. A source's new commits go through the landing queue
//! as a merge. If that conflicts or fails the check, it becomes a task.
//!
//! | Question | File |
//! |---|---|
//! | Which commit is to be merged next? | `follower.rs` |
//! | What does a merge start from, after a squash or a rewrite? | `history.rs` |
//! | Is a commit that the user has dropped to leave the target? | `rewrite.rs` |
//! | What does the merge become? | `merge.rs` |
//! | How does desk learn of the upstream's commits? | `fetch.rs` |
//! | How does the target stand to the base? | `standing.rs` |

pub mod fetch;
pub mod follower;
pub(super) mod history;
pub mod merge;
mod rewrite;
pub mod standing;
