//! What has become of a message, for one recipient.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::protocol::names::{Handle, MessageId, SessionName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReceiptState {
    Queued,
    Held,
    Delivered,
    Read,
    Answered,
    /// Nothing more will happen unless the recipient reads the channel.
    Unsent,
    /// Neither the queue nor the log of recent events has the message any longer.
    Unknown,
}

impl fmt::Display for ReceiptState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub member: Handle,
    pub session_id: Option<SessionName>,
    pub state: ReceiptState,
    pub reason: Option<String>,
    pub answer_id: Option<MessageId>,
}
