//! Providers and agents that fail whatever they are asked, and so are handed no task for a while.

use jiff::{SignedDuration, Timestamp};
use rusqlite::params;

use super::Ledger;
use super::columns::Micros;
use crate::Result;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::{MemberType, Session, SessionName, text};

const FIRST_REST: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(15);

/// A turn may fail long after it began. So with no success in between, it is the same outage.
const MEMORY: SignedDuration = SignedDuration::from_hours(6);

/// An outage stays in the inbox for this long after its rest.
const TRIAL: SignedDuration = SignedDuration::from_mins(5);

const MAX_REASON_CHARS: usize = 300;

/// Who fails.
#[derive(Clone, Debug)]
pub enum Culprit {
    /// Every session of this program, as at a usage limit.
    Provider(MemberType),
    /// One agent, as with a model that does not exist.
    Agent(SessionName),
}

impl Culprit {
    fn name(&self) -> String {
        match self {
            Self::Provider(kind) => format!("the provider {kind}"),
            Self::Agent(name) => format!("the agent {name}"),
        }
    }

    fn all_of(session: &Session) -> [String; 2] {
        [
            Self::Provider(session.kind.clone()).name(),
            Self::Agent(session.name.clone()).name(),
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub culprit: Culprit,
    pub reason: String,
    /// The command with which a person has it tried again at once.
    pub command: String,
}

impl Outage {
    pub fn new(culprit: Culprit, session: &SessionName, reason: &str) -> Self {
        let command = format!("desk resume {}", text::shell_word(session.as_str()));
        Self {
            culprit,
            reason: text::excerpt(reason, MAX_REASON_CHARS),
            command,
        }
    }
}

impl Ledger {
    /// Starts a rest, twice as long as the last. Agents that fail during a rest do not lengthen it.
    pub fn note_outage(
        &self,
        Outage {
            culprit,
            reason,
            command,
        }: &Outage,
        now: Timestamp,
    ) -> Result<()> {
        let scope = culprit.name();
        let last = self.row(
            "SELECT until, failures FROM outages WHERE scope = ?",
            [&scope],
        )?;
        let failures: u32 = match last {
            Some((Micros(until), _)) if now < until => return Ok(()),
            Some((Micros(until), failures)) if until.duration_until(now) < MEMORY => failures,
            _ => 0,
        };
        let rest = LONGEST_REST.min(FIRST_REST * (1 << failures.min(16)));
        let until = Micros(now.saturating_add(rest).unwrap_or(now));
        let values = params![scope, reason, command, until, failures + 1];
        self.run("REPLACE INTO outages VALUES (?, ?, ?, ?, ?)", values)
            .map(drop)
    }

    /// Whether a rest of the same culprit has lasted beyond `at`.
    pub fn has_outage_since(&self, outage: &Outage, at: Timestamp) -> bool {
        let sql = "SELECT 1 FROM outages WHERE scope = ? AND until > ?";
        self.exists(sql, params![outage.culprit.name(), Micros(at)]) == Ok(true)
    }

    /// Returns false if the session had none.
    pub fn end_outage(&self, session: &Session) -> Result<bool> {
        let scopes = Culprit::all_of(session);
        Ok(self.has_tasks()?
            && self.exists(
                "SELECT 1 FROM outages WHERE scope IN (?, ?)",
                scopes.each_ref(),
            )?
            && self.run(
                "DELETE FROM outages WHERE scope IN (?, ?)",
                scopes.each_ref(),
            )? > 0)
    }

    /// Why a session is resting now, if it is.
    pub fn outage_of(&self, session: &Session, now: Timestamp) -> Result<Option<String>> {
        if !self.has_tasks()? {
            return Ok(None);
        }
        let [provider, agent] = Culprit::all_of(session);
        let sql = "SELECT scope || ' is paused: ' || reason FROM outages WHERE scope IN (?, ?) AND until > ?";
        Ok(self
            .row(sql, params![provider, agent, Micros(now)])?
            .map(|(why,)| why))
    }

    /// One item for each outage. It stays while the next try is under way.
    pub fn outage_items(&self, now: Timestamp) -> Result<Vec<InboxItem>> {
        if !self.has_tasks()? {
            return Ok(Vec::new());
        }
        let sql = "SELECT scope, reason, command FROM outages WHERE until > ?";
        let rows = self.rows(sql, [Micros(now.saturating_sub(TRIAL).unwrap_or(now))])?;
        let item = |(scope, reason, command): (String, String, String)| {
            let what =
                format!("{scope} is handed no task for now, and is tried again later: {reason}");
            InboxItem::new(InboxKind::Outage, scope, &what, command)
        };
        Ok(rows.into_iter().map(item).collect())
    }
}
