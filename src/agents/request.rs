//! What an agent is asked, and where its words go.

use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::environment::Environment;
use crate::protocol::ChannelName;
use crate::protocol::agent::turn::{Ask, TurnResult, TurnStep};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosting {
    /// Processes stay warm, and a permission request can wait for `ta permit`.
    Server,
    /// Processes stay warm until the command ends.
    Chat,
    /// A process ends with its turn.
    Once,
}

/// A picture that goes with a prompt.
pub struct Image {
    pub(super) media_type: &'static str,
    pub(super) base64: String,
}

impl Image {
    /// Returns `None` unless the bytes are in a format that models accept. A file's name may lie,
    /// and an API would refuse the image.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let media_type = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [
                b'R',
                b'I',
                b'F',
                b'F',
                _,
                _,
                _,
                _,
                b'W',
                b'E',
                b'B',
                b'P',
                ..,
            ] => "image/webp",
            _ => return None,
        };
        Some(Self {
            media_type,
            base64: base64::engine::general_purpose::STANDARD.encode(bytes),
        })
    }
}

/// Called with a result, or with `None` if there is one that may belong to another channel.
pub type PostLate = dyn Fn(Option<&TurnResult>) + Send + Sync;

/// Where the results of a turn's background tasks go.
#[derive(Clone)]
pub struct LateResults {
    pub channel: ChannelName,
    pub post: Arc<PostLate>,
}

/// One turn to run.
pub struct TurnRequest {
    pub ask: Ask,
    /// Sent in place of the text, with a channel's context, which stays out of the transcript.
    pub prompt: Option<String>,
    pub images: Vec<Image>,
    /// Where the answer is going.
    pub channel: Option<ChannelName>,
    pub late_results: Option<LateResults>,
    /// The environment of the command that the turn is for.
    pub env: Option<Environment>,
}

impl TurnRequest {
    /// A slash command goes to the agent as it is. Text from a channel is never one.
    pub(super) fn is_command(&self) -> bool {
        self.prompt.is_none() && self.ask.slash_command().is_some()
    }
}

impl From<Ask> for TurnRequest {
    fn from(ask: Ask) -> Self {
        Self {
            ask,
            prompt: None,
            images: Vec::new(),
            channel: None,
            late_results: None,
            env: None,
        }
    }
}

/// A turn as a command asks the server for it.
#[derive(Serialize, Deserialize)]
pub struct AskWith {
    #[serde(flatten)]
    pub ask: Ask,
    /// The turn's environment. With `None`, the turn runs in the server's.
    pub env: Option<Environment>,
}

/// A request, with whoever waits for it. If they stop listening, the turn is cancelled.
pub(super) struct QueuedTurn {
    pub request: TurnRequest,
    pub listener: mpsc::UnboundedSender<TurnStep>,
    pub since: Instant,
    /// Counts the request as pending until it is dropped.
    pub _token: TaskTrackerToken,
}
