//! Requests and replies that several operations, the client and the server share.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::protocol::session::queue::{PauseCause, QueueStatus};
use crate::protocol::{
    Body, ChannelName, Conversation, FileName, Handle, Line, MessageId, SessionName, text,
};
use crate::{Error, Result};

/// Room for a full body in which JSON escapes every character.
pub const MAX_REQUEST_BYTES: usize = 128 * 1024;

/// The routes that are not named after an operation.
pub mod route {
    pub const FILE: &str = "/api/channels/{channel}/files/{name}";

    /// The path of one attachment, whose name may hold any character.
    pub fn file(channel: &super::ChannelName, name: &str) -> String {
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        FILE.replace("{channel}", channel.as_str())
            .replace("{name}", &name.to_string())
    }
    pub const CONFIRM: &str = "/api/channels/confirm";
    /// What every release answers to any other route.
    pub const UNKNOWN: &str = "there is no such route";
}

/// Reads a request, or says what is wrong with it.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct WithBody {
        body: String,
    }

    let json = text::decode(bytes)?;
    let cause = match serde_json::from_str(&json) {
        Ok(request) => return Ok(request),
        Err(cause) => cause,
    };

    // serde keeps only an error's text. Parsing a bad body again recovers its kind and its hint.
    if let Ok(WithBody { body }) = serde_json::from_str(&json) {
        body.parse::<Body>()?;
    }
    let cause = text::excerpt(&cause.to_string(), 400);
    Err(Error::refused(format!("invalid request: {cause}")))
}

/// What a caller says about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    #[serde(rename = "as")]
    pub handle: Option<Handle>,
    pub session_id: Option<SessionName>,
    /// The caller is limited to the channels that it is a member of, as an agent's tools are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub members_only: bool,
}

impl From<Handle> for Identity {
    fn from(handle: Handle) -> Self {
        Self {
            handle: Some(handle),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Post {
    pub channel: ChannelName,
    pub thread: Option<MessageId>,
    pub body: Body,
    /// The author becomes a member first, unless the post is refused.
    #[serde(default)]
    pub join: bool,
    /// The recipients' turns are interrupted, and this message goes before their other work.
    #[serde(default)]
    pub interrupt: bool,
    /// The id to post under. Posting again with the same id adds nothing.
    pub id: Option<MessageId>,
    /// The file's last message before the first attempt, where the search for `id` stops.
    pub after: Option<MessageId>,
    #[serde(flatten)]
    pub conditions: Conditions,
}

/// What must hold for a post to be appended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conditions {
    /// An idempotency key. A channel accepts one message per key, and a retry gets that message's
    /// id.
    pub key: Option<Line>,
    /// Nobody may have posted in the conversation after this message.
    pub if_latest: Option<MessageId>,
    /// The other hosts that share the channel have confirmed these conditions.
    #[serde(skip)]
    pub is_agreed: bool,
}

impl Post {
    pub fn new(channel: ChannelName, body: Body) -> Self {
        Self {
            channel,
            thread: None,
            body,
            join: false,
            interrupt: false,
            id: None,
            after: None,
            conditions: Conditions::default(),
        }
    }

    pub fn conversation(&self) -> Conversation {
        Conversation::new(&self.channel, self.thread.clone())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Posted {
    pub id: MessageId,
    pub file: FileName,
    /// The members whose sessions the post wakes.
    pub wakes: Vec<Handle>,
    /// The members for whom a limit is known to hold the post back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<Handle>,
    pub warnings: Vec<String>,
    /// The round is near enough to a limit that the server's decision is worth waiting for.
    #[serde(skip)]
    pub may_be_held: bool,
}

impl Posted {
    /// A post that wakes nobody.
    pub fn new(id: MessageId, file: FileName) -> Self {
        Self {
            id,
            file,
            wakes: Vec::new(),
            held: Vec::new(),
            warnings: Vec::new(),
            may_be_held: false,
        }
    }
}

/// One existing message. `thread` is needed only if another message has the same id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MessageRef {
    pub channel: ChannelName,
    pub thread: Option<MessageId>,
    pub id: MessageId,
}

impl MessageRef {
    pub fn conversation(&self) -> Conversation {
        Conversation::new(&self.channel, self.thread.clone())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "action",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
/// A request to the server to change its queues. `seq` is the number of one queued item.
pub enum EngineAction {
    PauseSession {
        session_id: SessionName,
        reason: Option<Line>,
    },
    ResumeSession {
        session_id: SessionName,
        /// The one pause to end. With `None`, every pause of the session ends.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        only: Option<PauseCause>,
    },
    DropQueue {
        session_id: SessionName,
    },
    DropMessage {
        session_id: SessionName,
        seq: u64,
    },
    /// Has the same effect as `Revert` with no `seq`.
    ForceDeliver {
        session_id: SessionName,
    },
    /// Queues again what is stuck or may not have arrived: one item, or with no `seq` all of them.
    Revert {
        session_id: SessionName,
        seq: Option<u64>,
    },
    MarkIdle {
        session_id: SessionName,
    },
    /// Tries the session's queue now. Nothing is dropped.
    DrainSession {
        session_id: SessionName,
    },
    /// Ends the job or the command that the server is running for the session.
    CancelWork {
        session_id: SessionName,
    },
    /// Drops what is queued from a channel that has been destroyed.
    DropChannel {
        channel: ChannelName,
    },
    /// Tries every queue now.
    DrainReadyAll,
    RebuildEngine,
}

impl EngineAction {
    pub fn session(&self) -> Option<&SessionName> {
        match self {
            Self::PauseSession { session_id, .. }
            | Self::ResumeSession { session_id, .. }
            | Self::DropQueue { session_id }
            | Self::DropMessage { session_id, .. }
            | Self::Revert { session_id, .. }
            | Self::MarkIdle { session_id }
            | Self::DrainSession { session_id }
            | Self::CancelWork { session_id }
            | Self::ForceDeliver { session_id } => Some(session_id),
            Self::DropChannel { .. } | Self::DrainReadyAll | Self::RebuildEngine => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sessions {
    pub sessions: Vec<QueueStatus>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Empty {}

/// The reply to a request that failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error: error.message,
            kind: error.kind,
            hint: error.hint,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self {
            kind: failure.kind,
            message: failure.error,
            hint: failure.hint,
        }
    }
}

/// An upload with this header may reuse a stored file that has the same name and content.
pub const REUSE_HEADER: &str = "desk-reuse";
