//! `state/ledger.db`: the server's account of rounds, jobs and spending, in SQLite.
//!
//! A *round* is all that follows from one person's message. Each message in it is a *post*, and
//! makes one *wake* for each member that it wakes. The wake of a headless agent is a *job*. A wake
//! that would take its round past a limit is *held*, until a person gives the round a fresh
//! *allowance*.
//!
//! The ledger is outside `channels/`, so that a sandboxed agent cannot reset its limits. It holds
//! no clock, so callers pass the time in.

mod alerts;
mod causes;
mod check_ins;
mod columns;
mod database;
mod enter;
mod forget;
mod hand_offs;
mod holds;
mod import;
mod jobs;
mod migrations;
mod missing_files;
mod notes;
mod outages;
mod rounds;
mod shared;
mod spending;
mod tasks;
mod wakes;

pub use alerts::Alert;
pub use causes::{Handoff, Prompts};
pub use database::{FILE, Ledger};
pub use enter::{Arrival, Relay};
pub use hand_offs::Recipient;
pub use holds::Release;
pub use jobs::JobReport;
pub use missing_files::Unposted;
pub use notes::DueNote;
pub use outages::{Outage, OutageScope};
pub use rounds::Round;
pub use shared::SharedLedger;
pub use spending::Day;
pub use tasks::TaskWake;
pub use wakes::{Wake, WakeState};
