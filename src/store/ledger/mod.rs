//! `state/ledger.db`: the server's account of rounds, jobs, spending and landings, in SQLite.
//!
//! Agents that wake each other could go on for ever. The ledger traces each wake-up back to the
//! message that started the exchange, so that limits can stop it. These are its terms:
//!
//! - A *round* is all that follows from one person's message.
//! - A *post* is a message that belongs to a round. To *enter* a message is to record it as a post,
//!   together with its wakes.
//! - A *wake*, or *hand-off*, is the waking of one member by one post. The wake of a headless agent
//!   is a *job*.
//! - A wake's *hop* is how many relays lie between it and the round's first message.
//! - A *cause* is the point in a round from which an author's next post goes on.
//! - An *allowance* is what the limits let a round use. A wake that would exceed it is *held*,
//!   until a person continues the round and so gives it a fresh allowance. A round's allowances are
//!   numbered from 0, and the columns named `allowance` hold that number.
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
mod landing;
mod migrations;
mod missing_files;
mod notes;
mod outages;
mod requests;
mod rounds;
mod shared;
mod spending;
mod tasks;
mod wakes;

pub use alerts::Alert;
pub use causes::{AuthorTriggers, HandedMessages};
pub use database::{FILE, Ledger};
pub use enter::{Arrival, Relay};
pub use hand_offs::Recipient;
pub use holds::Release;
pub use jobs::JobReport;
pub use landing::{HandIn, OmittedFile, TaskSeed, TeamTask};
pub use missing_files::Unposted;
pub use notes::DueNote;
pub use outages::{Outage, OutageScope};
pub use requests::RequestStanding;
pub use rounds::Round;
pub use shared::SharedLedger;
pub use spending::Day;
pub use tasks::TaskWake;
pub use wakes::{Wake, WakeState};
