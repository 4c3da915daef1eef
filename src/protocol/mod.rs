//! Names, message blocks, manifests and records. No I/O.

pub mod agent;
pub mod api;
pub mod backoff;
pub mod channel;
pub mod hold;
pub mod hold_view;
pub mod inbox;
pub mod message;
mod names;
mod nearest;
pub mod session;
mod string_type;
pub mod team;
pub mod text;
pub mod time;

pub use channel::limits::Limits;
pub use channel::{Channel, Member, MemberType, RemoteLocation, Routing};
pub use message::body::Body;
pub use message::{Author, Conversation, Entry, FileName, Message, Place};
pub use names::{ChannelName, Handle, HostName, MessageId, SessionName};
pub use nearest::nearest;
pub use session::{Binding, Codex, NamedAgent, Pane, Run, Session, ThreadId, Via};
pub use text::Line;
