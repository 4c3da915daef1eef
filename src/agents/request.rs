//! A request for a turn, and where its steps and its results go.

use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::environment::Environment;
use crate::protocol::ChannelName;
use crate::protocol::agent::turn::{Ask, TurnResult, TurnStep};
use crate::store::agent::topics::Topic;

/// What kind of desk process runs the agents. An agent's process is warm while it is kept running
/// between turns.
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
        let media_type = if bytes.starts_with(b"\x89PNG") {
            "image/png"
        } else if bytes.starts_with(b"\xff\xd8\xff") {
            "image/jpeg"
        } else if bytes.starts_with(b"GIF8") {
            "image/gif"
        } else if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP") {
            "image/webp"
        } else {
            return None;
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
    /// What is sent in place of `ask.text`. It adds a channel's context, which stays out of the
    /// transcript.
    pub prompt: Option<String>,
    pub images: Vec<Image>,
    /// Where the answer is going.
    pub channel: Option<ChannelName>,
    pub late_results: Option<LateResults>,
    /// The environment of the command that the turn is for.
    pub env: Option<Environment>,
    /// With `None`, the turn goes on in the agent's current conversation.
    pub topic: Option<Topic>,
}

impl TurnRequest {
    /// The slash command that the request is, if it is one. Text from a channel never is.
    pub(super) fn command(&self) -> Option<&str> {
        match self.prompt {
            Some(_) => None,
            None => self.ask.slash_command(),
        }
    }

    pub(super) fn is_command(&self) -> bool {
        self.command().is_some()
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
            topic: None,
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
    pub asked_at: Instant,
    /// Counts the request as pending until it is dropped.
    pub pending: TaskTrackerToken,
}

impl QueuedTurn {
    /// Sends the result. The request stops counting as pending first, so that a caller who asks
    /// again at once is not told to wait.
    pub fn finish(self, result: TurnResult) {
        drop(self.request);
        drop(self.pending);
        let _ = self.listener.send(TurnStep::Result(result));
    }
}
