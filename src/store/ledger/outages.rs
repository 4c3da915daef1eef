//! Providers and agents that fail whatever they are asked, and so are handed no task for a while.

use jiff::{SignedDuration, Timestamp};
use rusqlite::params;

use super::columns::Micros;
use super::database::Ledger;
use crate::Result;
use crate::platform::clock;
use crate::protocol::backoff::Backoff;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::{MemberType, Session, SessionName, text, time};

const BACKOFF: Backoff = Backoff::from_secs(10, 15 * 60);

/// A turn may fail long after it began. So a failure this soon after a backoff, with no success in
/// between, is part of the same outage.
const SAME_OUTAGE_WITHIN: SignedDuration = SignedDuration::from_hours(6);

/// An outage stays in the inbox for this long after its backoff, while the next try is under way.
const LISTED_AFTER_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

/// No plan has a limit that lasts longer, so a later time is a mistake.
const LONGEST_LIMIT: SignedDuration = SignedDuration::from_hours(32 * 24);

const MAX_REASON_CHARS: usize = 300;

/// Whom an outage affects.
#[derive(Clone, Debug)]
pub enum OutageScope {
    /// Every session of this program, as at a usage limit.
    Provider(MemberType),
    /// One agent, as with a model that does not exist.
    Agent(SessionName),
}

impl OutageScope {
    /// The outage's key in the ledger, which is also how messages name it.
    fn key(&self) -> String {
        match self {
            Self::Provider(kind) => format!("the provider {kind}"),
            Self::Agent(name) => format!("the agent {name}"),
        }
    }

    /// The keys of the outages that would affect a session.
    fn keys_affecting(session: &Session) -> [String; 2] {
        [
            Self::Provider(session.kind.clone()).key(),
            Self::Agent(session.name.clone()).key(),
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub culprit: OutageScope,
    pub reason: String,
    /// The session whose turn has failed.
    pub session: SessionName,
    /// When the provider has said that its limit ends.
    pub resets_at: Option<Timestamp>,
}

impl Outage {
    pub fn new(culprit: OutageScope, session: &SessionName, reason: &str) -> Self {
        Self {
            culprit,
            reason: text::excerpt(reason, MAX_REASON_CHARS),
            session: session.clone(),
            resets_at: None,
        }
    }

    /// When the next try is due, after this many failures in a row.
    fn retry_time(&self, failures: u32, now: Timestamp) -> Timestamp {
        if let Some(reset) = self.resets_at
            && reset > now
            && now.duration_until(reset) < LONGEST_LIMIT
        {
            return reset;
        }
        now.saturating_add(BACKOFF.delay(failures)).unwrap_or(now)
    }
}

impl Ledger {
    /// Starts a backoff, which lasts until the provider's limit ends, or else twice as long as the
    /// last. A failure during one does not lengthen it, unless it names that end.
    pub fn note_outage(&self, outage: &Outage, now: Timestamp) -> Result<()> {
        let scope = outage.culprit.key();
        let command = format!("desk resume {}", text::shell_word(outage.session.as_str()));
        self.transaction(|| {
            if matches!(outage.culprit, OutageScope::Provider(_)) {
                self.uncount_turn(&outage.session)?;
            }
            let sql = "SELECT until, failures FROM outages WHERE scope = ?";
            let mut failures: u32 = 0;
            if let Some((Micros(until), failures_so_far)) = self.row(sql, [&scope])? {
                if now < until && outage.resets_at.is_none() {
                    return Ok(());
                }
                if until.duration_until(now) < SAME_OUTAGE_WITHIN {
                    failures = failures_so_far;
                }
            }

            let until = Micros(outage.retry_time(failures + 1, now));
            let values = params![scope, outage.reason, command, until, failures + 1];
            self.run("REPLACE INTO outages VALUES (?, ?, ?, ?, ?)", values)?;
            Ok(())
        })
    }

    /// Whether a backoff of the same provider or agent has lasted beyond `at`.
    pub fn has_outage_since(&self, outage: &Outage, at: Timestamp) -> bool {
        let sql = "SELECT 1 FROM outages WHERE scope = ? AND until > ?";
        self.exists(sql, params![outage.culprit.key(), Micros(at)]) == Ok(true)
    }

    /// Ends the outages of a session and of its provider. Returns false if there was none.
    pub fn end_outage(&self, session: &Session) -> Result<bool> {
        if !self.has_table("outages")? {
            return Ok(false);
        }
        let [provider, agent] = OutageScope::keys_affecting(session);
        let scopes = params![provider, agent];
        // Most sessions have no outage, and looking for one takes no write lock.
        if !self.exists("SELECT 1 FROM outages WHERE scope IN (?, ?)", scopes)? {
            return Ok(false);
        }
        Ok(self.run("DELETE FROM outages WHERE scope IN (?, ?)", scopes)? > 0)
    }

    /// Why a session is handed no task now, if a backoff is the reason.
    pub fn outage_of(&self, session: &Session, now: Timestamp) -> Result<Option<String>> {
        if !self.has_table("outages")? {
            return Ok(None);
        }
        let [provider, agent] = OutageScope::keys_affecting(session);
        let sql = "SELECT scope || ' is paused: ' || reason FROM outages
                   WHERE scope IN (?, ?) AND until > ?";
        self.value(sql, params![provider, agent, Micros(now)])
    }

    /// One inbox item for each outage.
    pub fn outage_items(&self, now: Timestamp) -> Result<Vec<InboxItem>> {
        if !self.has_table("outages")? {
            return Ok(Vec::new());
        }
        let since = now.saturating_sub(LISTED_AFTER_BACKOFF).unwrap_or(now);
        let sql = "SELECT scope, reason, command, until FROM outages WHERE until > ?";
        let rows: Vec<(String, String, String, Micros)> = self.rows(sql, [Micros(since)])?;

        let mut items = Vec::new();
        for (scope, reason, command, Micros(until)) in rows {
            let until = time::stamp(clock::local(until));
            let text = format!("{scope} is handed no task until {until}: {reason}");
            items.push(InboxItem::new(InboxKind::Outage, scope, &text, command));
        }
        Ok(items)
    }
}
