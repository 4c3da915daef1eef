//! `state/ledger.db`: the server's account of rounds, jobs and spending, in SQLite.
//!
//! It is outside `channels/`, so that a sandboxed agent cannot reset its limits. It holds no clock,
//! so callers pass the time in.

mod absences;
mod alerts;
mod causes;
mod check_ins;
mod columns;
mod database;
mod enter;
mod holds;
mod import;
mod jobs;
mod notes;
mod outages;
mod rounds;
mod spending;
mod tasks;
mod wakes;

pub use absences::Unposted;
pub use alerts::Alert;
pub use causes::{Handoff, Prompts};
pub use database::{FILE, Ledger};
pub use enter::{Arrival, Recipient, Relay};
pub use holds::Release;
pub use jobs::JobReport;
pub use notes::DueNote;
pub use outages::{Culprit, Outage};
pub use rounds::Round;
pub use spending::Day;
pub use tasks::TaskWake;
pub use wakes::{Wake, WakeState};
