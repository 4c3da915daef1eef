//! Queue records in a form that both Desk 0.4 and we can take over from the other.
//!
//! A user may switch servers while records are waiting. Desk needs a ready-made prompt in each
//! record, and we compose ours only when sending. So each record is written with a fallback prompt
//! for Desk, and with our own item under the key `own`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fs::json::Versioned;
use crate::prompts;
use crate::protocol::Handle;
use crate::protocol::session::queue::{Item, Record};

/// The file extensions of a record that is still to be delivered. Desk renames a record's file at
/// each step of a delivery.
pub const PENDING: [&str; 8] = [
    "json",
    "delivering",
    "json.delivering",
    "stuck-unobservable",
    "consumed",
    "json.consumed",
    "delivering.consumed",
    "stuck-unobservable.consumed",
];

/// A record as it is read. Unless Desk has rewritten the record, `own` has our item.
#[derive(Serialize, Deserialize)]
pub struct ParsedRecord {
    #[serde(flatten)]
    record: Record,
    own: Option<Item>,
}

impl Versioned for ParsedRecord {}

impl From<ParsedRecord> for Record {
    fn from(ParsedRecord { record, own }: ParsedRecord) -> Self {
        Self {
            item: own.unwrap_or(record.item),
            ..record
        }
    }
}

/// A record as it is written. Desk deletes one that has no ready-made prompt.
#[derive(Serialize, Deserialize)]
pub struct StoredRecord {
    #[serde(flatten)]
    for_desk: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own: Option<Item>,
}

impl Versioned for StoredRecord {}

impl From<&Record> for StoredRecord {
    fn from(record: &Record) -> Self {
        let has_prompt = match &record.item {
            Item::Prompt { .. } => true,
            Item::Message(notice) => notice.prompt.is_some(),
            _ => false,
        };
        let mut for_desk = json!(record);
        if has_prompt {
            return Self {
                for_desk,
                own: None,
            };
        }
        for_desk["prompt"] = json!(prompts::fallback_prompt(&record.item));
        if !matches!(record.item, Item::Message(_)) {
            let id = record
                .item
                .message_id()
                .map_or(format!("prompt-{}", record.seq), ToString::to_string);
            for_desk["kind"] = "prompt".into();
            for_desk["messageId"] = id.into();
            for_desk["author"] = json!(Handle::desk());
        }
        Self {
            for_desk,
            own: Some(record.item.clone()),
        }
    }
}
