//! Everything that is kept: conversations, members, sessions, and the engine's own records.

pub mod agent;
pub mod approvals;
pub mod base;
pub mod channel;
mod database;
pub mod delivery;
pub mod fleet;
mod generic;
pub mod host;
pub mod index;
pub mod ledger;
pub mod log;
mod on_disk;
mod port;
mod queries;
pub mod sandboxes;
pub mod tasks;
pub mod teams;

pub use crate::fs::home::{Home, Progress, Reporter};
pub use agent::models::Choice;
pub use agent::permits::OpenPermit;
pub use agent::saved_files::Content;
pub use agent::transcripts::{Recorded, RemoteSession, Summary, Transcript};
pub use agent::turns::{Activity, Stalled, Steering, Ticket, TurnLock, Turns};
pub use agent::variables::read_env_file;
pub use channel::attachments::{Attachment, safe_name};
pub use channel::cursor::Cursor;
pub use channel::cursors::ReadStatus;
pub use channel::disk::Disk;
pub use channel::drafts::DraftTarget;
pub use channel::marks::MarkItem;
pub use channel::questions::{OpenQuestion, Waiter};
pub use channel::reactions::Reactions;
pub use delivery::briefings::{Briefed, Briefings};
pub use delivery::claims::{Claim, Claims};
pub use delivery::queues::{EngineFiles, StoredQueue};
pub use delivery::runs::{RunFiles, RunPhase, RunState, Socket};
pub use delivery::waits::{Taken, WaitRecord};
pub use fleet::config::{Credentials, Fleet, FleetChange};
pub use fleet::files::FleetFiles;
pub use fleet::replica::AttachmentChunk;
pub use fleet::revisions::Revision;
pub use host::settings::{ProviderSettings, Settings};
pub use host::tokens::Grant;
pub use index::SearchHints;
pub use ledger::Ledger;
pub use log::bookmark::Bookmark;
pub use log::check::Flaw;
pub use log::excerpts::{Excerpt, Spot};
pub use log::post_keys::{content_digest, key_is_taken};
pub use log::reading::{Filter, Since};
pub use log::reverse_reader::{MAX_MATCH_BYTES, ReverseReader};
pub use port::{
    Attempt, Change, ChannelChange, Files, OnChange, Storage, Transaction, Views, Watch,
};
pub use queries::{Attention, Store, change_channel};

pub(crate) use crate::fs::dir::Dir;
