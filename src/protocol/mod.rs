//! Names, message blocks, manifests and records. No I/O.

pub mod address;
pub mod agent;
pub mod block;
mod body;
mod channel;
pub mod inbox_item;
pub mod language;
pub mod manifest;
mod markers;
pub mod marks;
pub mod mention;
mod message;
mod names;
pub mod operations;
mod policy;
pub mod preamble;
pub mod queries;
pub mod queue;
pub mod receipt;
pub mod rule;
mod session;
pub mod shell;
mod string_type;
pub mod text;
pub mod time;
mod tool_kind;
pub mod turn;
pub mod variables;
pub mod wire;

pub use body::Body;
pub use channel::{Away, Channel, Limits, Member, MemberType, Routing};
pub use message::{Author, Conversation, Entry, FileName, Message};
pub use names::{ChannelName, Handle, HostName, MessageId, SessionName};
pub use session::{Binding, Codex, NamedAgent, Pane, Run, Session, ThreadId, Via};
pub use text::Line;
