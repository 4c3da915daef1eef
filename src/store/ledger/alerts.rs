//! Inbox items that stay until a person deals with them, and what that person has been notified of.

use std::collections::HashSet;

use rusqlite::params;

use super::columns::Json;
use super::database::Ledger;
use crate::Result;
use crate::protocol::Conversation;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::{ChannelName, MessageId, SessionName, text};

const MAX_TEXT_CHARS: usize = 400;

#[derive(Clone, Debug)]
pub struct Alert {
    /// The id of the note that tells of it, or else an unused one.
    pub id: MessageId,
    pub kind: InboxKind,
    pub channel: Option<ChannelName>,
    pub session: Option<SessionName>,
    pub text: String,
}

impl Alert {
    /// A block that another has cut off, and that so is shown to nobody.
    pub fn unfinished(at: Conversation, id: MessageId) -> Self {
        let channel = &at.channel;
        let text = format!(
            "{id} in {at} has no end marker, so nobody got it; desk channels check {channel} gives its line"
        );
        Self {
            id,
            kind: InboxKind::Unfinished,
            channel: Some(at.channel),
            session: None,
            text,
        }
    }
}

type AlertRow = (
    MessageId,
    Json<InboxKind>,
    Option<ChannelName>,
    Option<SessionName>,
    Option<i64>,
    String,
);

const SELECT: &str = "SELECT id, kind, channel, session, wake, text FROM alerts";

fn item((id, Json(kind), channel, session, wake, text): AlertRow) -> InboxItem {
    let command = match (&channel, wake) {
        (Some(channel), Some(_)) => format!("desk channels retry {channel} {id}"),
        _ => format!("desk channels inbox --dismiss {id}"),
    };
    let item = InboxItem::new(kind, &id, &text, command);
    InboxItem {
        channel,
        id: Some(id),
        session_id: session,
        ..item
    }
}

impl Ledger {
    /// `wake` is the job that can be retried. A second alert under one id says more of the first.
    pub(super) fn add_alert(&self, alert: &Alert, wake: Option<i64>) -> Result<()> {
        let Alert {
            id,
            kind,
            channel,
            session,
            text,
        } = alert;
        self.run(
            "INSERT INTO alerts (id, kind, channel, session, wake, text) VALUES (?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET kind = excluded.kind, text = excluded.text",
            params![
                id,
                Json(kind),
                channel,
                session,
                wake,
                text::excerpt(text, MAX_TEXT_CHARS)
            ],
        )
        .map(drop)
    }

    pub fn alert(&self, alert: &Alert) -> Result<()> {
        self.add_alert(alert, None)
    }

    pub fn alert_items(&self) -> Result<Vec<InboxItem>> {
        Ok(self
            .rows(&format!("{SELECT} ORDER BY rowid"), [])?
            .into_iter()
            .map(item)
            .collect())
    }

    /// Returns false if there was no such alert.
    pub fn dismiss(&self, id: &MessageId) -> Result<bool> {
        // Looking first lets a caller that may not write get by, if there is nothing to do.
        Ok(self.exists("SELECT 1 FROM alerts WHERE id = ?", [id])?
            && self.run("DELETE FROM alerts WHERE id = ?", [id])? > 0)
    }

    pub(super) fn dismiss_failures(
        &self,
        channel: &ChannelName,
        session: &SessionName,
    ) -> Result<()> {
        let sql = "DELETE FROM alerts WHERE channel = ? AND session = ? AND wake NOT NULL";
        self.run(sql, params![channel, session]).map(drop)
    }

    /// Returns the new alerts, and those of `lasting` whose cause is new. A cause that has left
    /// `lasting` is new when it comes again, unless `is_complete` is false.
    pub fn take_news(
        &self,
        mut lasting: Vec<InboxItem>,
        is_complete: bool,
    ) -> Result<Vec<InboxItem>> {
        let known = self.rows("SELECT cause FROM notified", [])?;
        let mut known: HashSet<String> = known.into_iter().map(|(cause,)| cause).collect();
        let present: HashSet<&String> = lasting.iter().map(|item| &item.cause).collect();
        let over: Vec<String> = known
            .iter()
            .filter(|cause| is_complete && !present.contains(cause))
            .cloned()
            .collect();
        lasting.retain(|item| known.insert(item.cause.clone()));
        let alerts = self.rows(&format!("{SELECT} WHERE NOT is_notified"), [])?;
        let alerts: Vec<InboxItem> = alerts.into_iter().map(item).collect();
        if over.is_empty() && lasting.is_empty() && alerts.is_empty() {
            return Ok(Vec::new());
        }
        self.transaction(|| {
            for cause in &over {
                self.run("DELETE FROM notified WHERE cause = ?", [cause])?;
            }
            for item in &lasting {
                self.run("INSERT OR IGNORE INTO notified VALUES (?)", [&item.cause])?;
            }
            for item in &alerts {
                self.run("UPDATE alerts SET is_notified = 1 WHERE id = ?", [&item.id])?;
            }
            Ok(())
        })?;
        Ok([lasting, alerts].concat())
    }
}
