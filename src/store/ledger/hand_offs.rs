//! Records that a message wakes a member, or holds the wake-up if its round is at a limit.

use jiff::Timestamp;
use rusqlite::params;

use super::causes::{AuthorTriggers, Cause};
use super::columns::{Json, Micros};
use super::database::Ledger;
use super::wakes::WakeState;
use crate::Result;
use crate::fs::ids;
use crate::protocol::channel::limits::Limit;
use crate::protocol::message::mention;
use crate::protocol::{Author, Channel, Member, MessageId, Routing};
use crate::routing::limits::RoundCounts;

/// The server records a post a moment after it is written, so the ledger's counts may lag.
/// [`Ledger::may_hold`] assumes that this many earlier posts are still missing from them.
const UNENTERED_POSTS: u32 = 3;

/// A member that a message would wake.
#[derive(Clone, Debug)]
pub struct Recipient<'a> {
    pub member: &'a Member,
    /// The id for its answer, if it is a headless agent.
    pub answer: Option<MessageId>,
    /// A limit that holds this wake-up whatever the round's counts say, as when another host has
    /// decided to hold it.
    pub held_by: Option<Limit>,
}

impl<'a> Recipient<'a> {
    /// A member that is only told of the message.
    pub(super) fn of_notice(member: &'a Member) -> Self {
        Self {
            member,
            answer: None,
            held_by: None,
        }
    }

    /// A headless agent, with a new id for its answer.
    pub(super) fn of_job(member: &'a Member) -> Result<Self> {
        Ok(Self {
            answer: Some(ids::message_id()?),
            ..Self::of_notice(member)
        })
    }
}

/// A message that has its row in `posts`, with all that its wake-ups depend on.
pub(super) struct EnteredMessage<'a> {
    pub channel: &'a Channel,
    /// The id of that row.
    pub post: i64,
    pub asker: &'a Author,
    /// The message's text, which is searched for mentions of supervisors. It is empty for desk's
    /// own notes and for a retry.
    pub body: &'a str,
    pub cause: Cause,
    /// It is the first message of its round.
    pub is_opening: bool,
    /// False if the limits have been applied elsewhere, or do not apply.
    pub is_limited: bool,
    pub now: Timestamp,
}

impl EnteredMessage<'_> {
    /// A supervisor is woken by every message. Unless the message mentions it, it only watches, and
    /// the relay limits do not count that wake-up.
    fn is_supervision_for(&self, member: &Member) -> bool {
        member.supervisor && !mention::names(self.body, &member.handle)
    }
}

impl Ledger {
    /// Records one wake-up, or holds it if the round is at a limit. Returns its id.
    pub(super) fn hand_off(
        &self,
        message: &EnteredMessage<'_>,
        recipient: &Recipient<'_>,
    ) -> Result<i64> {
        let EnteredMessage { channel, cause, .. } = *message;
        let member = recipient.member;
        let is_supervision = message.is_supervision_for(member);

        let mut held_by = recipient.held_by;
        if held_by.is_none() && message.is_limited {
            let mut counts = self.round_counts(message, member)?;
            counts.is_supervision = is_supervision;
            held_by = counts.limit(channel);
        }
        if held_by.is_none() {
            self.count_wake_up(cause.round)?;
        }

        let state = if held_by.is_some() {
            WakeState::Held
        } else if recipient.answer.is_some() {
            WakeState::Queued
        } else {
            WakeState::Sent
        };
        let is_watched = !member.supervisor && has_supervisor(channel);
        self.insert(
            "INSERT INTO wakes (post, round, allowance, hop, channel, member, session, asker, answer,
                                at, state, is_away, is_watched, is_supervision, held_by)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                message.post,
                cause.round,
                cause.allowance_seq,
                cause.hop,
                channel.name,
                member.handle,
                member.queue_name(),
                message.asker,
                recipient.answer,
                Micros(message.now),
                Json(state),
                member.away.is_some(),
                is_watched,
                is_supervision,
                held_by.map(Json),
            ],
        )
    }

    /// How much of its limits the message's round has used, before it wakes `member`.
    fn round_counts(&self, message: &EnteredMessage<'_>, member: &Member) -> Result<RoundCounts> {
        let EnteredMessage { channel, cause, .. } = *message;
        let mut counts = RoundCounts {
            hop: cause.hop,
            wake_ups: self.wake_ups_in(cause.round)?,
            is_opening: message.is_opening,
            ..RoundCounts::default()
        };

        // Counting the relays takes a query, so it is skipped where no limit needs the result.
        let limits_relays = channel.routing == Routing::Lead
            && (channel.limits.max_answers > 0 || channel.limits.max_per_agent > 0);
        if limits_relays && counts.wake_ups > 0 {
            let sql = "SELECT count(*), count(*) FILTER (WHERE member = ?) FROM wakes
                       WHERE round = ? AND allowance = ? AND channel = ? AND NOT is_supervision
                       AND state IN ('released', 'queued', 'sent', 'closed', 'retried')";
            let values = params![
                member.handle,
                cause.round,
                cause.allowance_seq,
                channel.name
            ];
            (counts.answers, counts.own) = self.row(sql, values)?.unwrap_or_default();
        }
        Ok(counts)
    }

    /// Whether a limit may hold a post by `author` that wakes `count` members. This is an estimate
    /// for a command that runs ahead of the server, and it errs towards yes.
    pub fn may_hold(
        &self,
        channel: &Channel,
        author: &Member,
        prompts: &AuthorTriggers,
        count: u32,
    ) -> Result<bool> {
        let mut hop = 0;
        let mut wake_ups = count.saturating_mul(UNENTERED_POSTS + 1);
        if let Some(cause) = self.cause_of_author(&channel.name, author, prompts)? {
            hop = cause.hop;
            wake_ups = wake_ups.saturating_add(self.wake_ups_in(cause.round)?);
        }

        let worst_case = RoundCounts {
            hop,
            wake_ups,
            answers: wake_ups,
            own: wake_ups,
            ..RoundCounts::default()
        };
        Ok(worst_case.limit(channel).is_some())
    }
}

fn has_supervisor(channel: &Channel) -> bool {
    let mut members = channel.members.iter();
    members.any(|member| member.supervisor && member.is_wakeable())
}
