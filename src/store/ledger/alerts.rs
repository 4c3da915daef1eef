//! Inbox items that stay until a person deals with them, and what that person has been notified of.

use std::collections::HashSet;

use rusqlite::{Row, params};

use super::columns::Json;
use super::database::Ledger;
use crate::Result;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::{ChannelName, Conversation, MessageId, SessionName, text};

const MAX_TEXT_CHARS: usize = 400;

#[derive(Clone, Debug)]
pub struct Alert {
    /// The id of the note that reports it, or else an unused one.
    pub id: MessageId,
    pub kind: InboxKind,
    pub channel: Option<ChannelName>,
    pub session: Option<SessionName>,
    pub text: String,
}

impl Alert {
    /// Reports a message whose block has no end marker, and is followed by another block. Readers
    /// skip such a block, so nobody would otherwise learn that the message was lost.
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

struct AlertRow {
    alert: Alert,
    /// The wake of the job that can be retried.
    wake: Option<i64>,
}

const SELECT: &str = "SELECT id, kind, channel, session, text, wake FROM alerts";

impl TryFrom<&Row<'_>> for AlertRow {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        let alert = Alert {
            id: row.get(0)?,
            kind: row.get::<_, Json<_>>(1)?.0,
            channel: row.get(2)?,
            session: row.get(3)?,
            text: row.get(4)?,
        };
        Ok(Self {
            alert,
            wake: row.get(5)?,
        })
    }
}

impl AlertRow {
    fn into_item(self) -> InboxItem {
        let Self { alert, wake } = self;
        let id = alert.id;
        let command = match &alert.channel {
            Some(channel) if wake.is_some() => format!("desk channels retry {channel} {id}"),
            _ => format!("desk channels inbox --dismiss {id}"),
        };
        let item = InboxItem::new(alert.kind, &id, &alert.text, command);
        InboxItem {
            channel: alert.channel,
            id: Some(id),
            session_id: alert.session,
            ..item
        }
    }
}

impl Ledger {
    pub fn alert(&self, alert: &Alert) -> Result<()> {
        self.add_alert(alert, None)
    }

    /// `wake` is the job that can be retried. A second alert with the same id replaces the first
    /// one's kind and text.
    pub(super) fn add_alert(&self, alert: &Alert, wake: Option<i64>) -> Result<()> {
        let Alert {
            id,
            kind,
            channel,
            session,
            text,
        } = alert;
        let text = text::excerpt(text, MAX_TEXT_CHARS);
        self.run(
            "INSERT INTO alerts (id, kind, channel, session, wake, text) VALUES (?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET kind = excluded.kind, text = excluded.text",
            params![id, Json(kind), channel, session, wake, text],
        )?;
        Ok(())
    }

    pub fn alert_items(&self) -> Result<Vec<InboxItem>> {
        self.select_alerts("ORDER BY rowid")
    }

    fn select_alerts(&self, clause: &str) -> Result<Vec<InboxItem>> {
        let rows = self.rows(&format!("{SELECT} {clause}"), [])?;
        Ok(rows.into_iter().map(AlertRow::into_item).collect())
    }

    /// Returns false if there was no such alert.
    pub fn dismiss(&self, id: &MessageId) -> Result<bool> {
        // A caller that may not write must not fail if there is nothing to delete.
        if !self.exists("SELECT 1 FROM alerts WHERE id = ?", [id])? {
            return Ok(false);
        }
        Ok(self.run("DELETE FROM alerts WHERE id = ?", [id])? > 0)
    }

    pub(super) fn dismiss_failures(
        &self,
        channel: &ChannelName,
        session: &SessionName,
    ) -> Result<()> {
        let sql = "DELETE FROM alerts WHERE channel = ? AND session = ? AND wake NOT NULL";
        self.run(sql, params![channel, session])?;
        Ok(())
    }

    /// Returns what the operator has not been notified of, and records that they now have been.
    ///
    /// That is the new alerts, and those `ongoing` items whose cause is new. An item's *cause* is
    /// the key of its problem, and has nothing to do with rounds. `is_complete` says that `ongoing`
    /// lists every current problem. Any other problem has then ended, and is news if it comes
    /// again.
    pub fn take_unnotified(
        &self,
        ongoing: Vec<InboxItem>,
        is_complete: bool,
    ) -> Result<Vec<InboxItem>> {
        let notified = self.column("SELECT cause FROM notified", [])?;
        let mut notified: HashSet<String> = notified.into_iter().collect();
        let ended = if is_complete {
            ended_causes(&notified, &ongoing)
        } else {
            Vec::new()
        };

        let mut news = ongoing;
        news.retain(|item| notified.insert(item.cause.clone()));
        let alerts = self.select_alerts("WHERE NOT is_notified")?;
        if ended.is_empty() && news.is_empty() && alerts.is_empty() {
            return Ok(Vec::new());
        }

        self.transaction(|| {
            for cause in &ended {
                self.run("DELETE FROM notified WHERE cause = ?", [cause])?;
            }
            for item in &news {
                self.run("INSERT OR IGNORE INTO notified VALUES (?)", [&item.cause])?;
            }
            for item in &alerts {
                self.run("UPDATE alerts SET is_notified = 1 WHERE id = ?", [&item.id])?;
            }
            Ok(())
        })?;
        news.extend(alerts);
        Ok(news)
    }
}

fn ended_causes(notified: &HashSet<String>, ongoing: &[InboxItem]) -> Vec<String> {
    let ongoing: HashSet<&String> = ongoing.iter().map(|item| &item.cause).collect();
    let ended = notified.iter().filter(|cause| !ongoing.contains(cause));
    ended.cloned().collect()
}
