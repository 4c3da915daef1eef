//! Enters messages: which round each belongs to, whom it wakes, and for whom it is held.

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::causes::{Cause, Prompts};
use super::columns::{Json, Micros};
use super::database::Ledger;
use super::wakes::{Wake, WakeState};
use crate::Result;
use crate::protocol::Routing;
use crate::protocol::channel::limits::Limit;
use crate::protocol::channel::limits::Limits;
use crate::protocol::message::mention;
use crate::protocol::{Author, Channel, ChannelName, Member, Message, MessageId, Place};
use crate::routing::limits::RoundCounts;

/// A member that a message would wake.
#[derive(Clone, Debug)]
pub struct Recipient<'a> {
    pub member: &'a Member,
    /// The id for its answer, if it is a headless agent.
    pub answer: Option<MessageId>,
    /// Set if it is held whatever the round's tally says.
    pub held_by: Option<Limit>,
}

/// A routed message.
pub struct Arrival<'a> {
    pub channel: &'a Channel,
    pub place: Place,
    pub message: &'a Message,
    pub recipients: Vec<Recipient<'a>>,
    pub prompts: &'a Prompts,
    /// Set if another host has decided on the message.
    pub relay: Option<&'a Relay>,
    pub now: Timestamp,
}

/// A message's place in a round, as the host that it was posted on has decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    pub opener: Place,
    /// The hop of the sessions that the message wakes.
    pub hop: u32,
}

/// A message that has been entered, as the wake-ups that it makes need to know it.
pub(super) struct EnteredMessage<'a> {
    pub channel: &'a Channel,
    pub post: i64,
    pub asker: &'a Author,
    /// The message's text. A supervisor whom it does not name is woken only to look on.
    pub body: &'a str,
    pub cause: Cause,
    pub is_opening: bool,
    /// False if the limits have been applied elsewhere, or do not apply.
    pub is_limited: bool,
    pub now: Timestamp,
}

impl Ledger {
    /// Returns the message's wake-ups. Entering it again changes nothing, so a crash may offer it twice.
    pub fn enter(&self, arrival: &Arrival<'_>) -> Result<Vec<Wake>> {
        let Arrival { channel, place, .. } = arrival;
        self.transaction(|| {
            if self.post_of(&channel.name, place)?.is_none() && !self.enter_new(arrival)? {
                return Ok(Vec::new());
            }
            self.wakes_of(&channel.name, place)
        })
    }

    /// Returns false if the message belongs to no round.
    fn enter_new(&self, arrival: &Arrival<'_>) -> Result<bool> {
        let Arrival {
            channel,
            place,
            message,
            recipients,
            prompts,
            relay,
            now,
        } = arrival;
        let name = &channel.name;
        let author = channel
            .members
            .iter()
            .find(|member| message.author.is(&member.handle));
        let job = self.answered_by(name, place)?;
        if let Some(job) = &job {
            self.hear_answer(job, message)?;
        }
        match author {
            Some(agent) if agent.is_agent() => self.end_silence(name, &agent.handle)?,
            Some(_) => {
                let named = mention::find(&message.body);
                let members = named
                    .iter()
                    .filter_map(|mention| channel.member(&mention.handle));
                let mut sessions = members.filter_map(|member| member.session.as_ref());
                sessions.try_for_each(|session| self.dismiss_failures(name, session))?;
            }
            None => {}
        }
        let is_history = recipients
            .iter()
            .any(|it| it.held_by == Some(Limit::History));
        let continued = match (relay, &job, author.filter(|member| member.is_agent())) {
            (Some(relay), ..) => Some(self.follow(name, place, relay)?),
            (None, ..) if is_history => Some(self.round_of_history(name)?),
            (None, Some(job), _) => self.cause_of_wake(job.id)?,
            (None, None, Some(agent)) => self.cause(name, agent, prompts)?,
            (None, None, None) => None,
        };
        let cause = match continued {
            Some(cause) => self.under_present_allowance(cause)?,
            None if recipients.is_empty() => return Ok(false),
            None => self.open_round(false)?,
        };
        if let Some(agent) = author.filter(|_| continued.is_none() && prompts.is_agent) {
            self.keep_to(name, agent, cause, *now)?;
        }
        let origin = EnteredMessage {
            channel,
            post: self.add_post(name, place, cause)?,
            asker: &message.author,
            body: &message.body,
            cause,
            is_opening: continued.is_none(),
            is_limited: relay.is_none() && !is_history,
            now: *now,
        };
        recipients
            .iter()
            .try_for_each(|recipient| self.hand_off(&origin, recipient).map(drop))?;
        Ok(true)
    }

    pub(super) fn open_round(&self, is_away: bool) -> Result<Cause> {
        let round = self.insert("INSERT INTO rounds (is_away) VALUES (?)", [is_away])?;
        Ok(Cause {
            round,
            allowance: 0,
            hop: 0,
        })
    }

    /// All old messages that are held in a channel share a round, and so one note and one inbox item.
    fn round_of_history(&self, channel: &ChannelName) -> Result<Cause> {
        let sql =
            "SELECT round FROM wakes WHERE state = 'held' AND channel = ? AND held_by = 'history'";
        let found = self.row(sql, [channel])?;
        found.map_or_else(
            || self.open_round(false),
            |(round,)| {
                Ok(Cause {
                    round,
                    allowance: 0,
                    hop: 0,
                })
            },
        )
    }

    /// What was under way when a person continued the round counts as that round's first hop.
    pub(super) fn under_present_allowance(&self, cause: Cause) -> Result<Cause> {
        let sql = "SELECT allowance FROM rounds WHERE id = ?";
        let (allowance,) = self.row(sql, [cause.round])?.unwrap_or_default();
        let hop = if allowance == cause.allowance {
            cause.hop
        } else {
            cause.hop.min(1)
        };
        Ok(Cause {
            allowance,
            hop,
            ..cause
        })
    }

    /// Finds or opens the round that another host has put a message in.
    fn follow(&self, channel: &ChannelName, place: &Place, relay: &Relay) -> Result<Cause> {
        let round = if let Some((_, round)) = self.post_of(channel, &relay.opener)? {
            round
        } else {
            let opened = self.open_round(true)?;
            if relay.opener != *place {
                self.add_post(channel, &relay.opener, opened)?;
            }
            opened.round
        };
        let present = self.under_present_allowance(Cause {
            round,
            allowance: 0,
            hop: 0,
        })?;
        Ok(Cause {
            hop: relay.hop,
            ..present
        })
    }

    /// What other hosts need to know of a message that has been entered.
    pub fn relay_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Relay>> {
        let Some((post, round)) = self.post_of(channel, place)? else {
            return Ok(None);
        };
        let (hop,) = self
            .row("SELECT hop FROM posts WHERE id = ?", [post])?
            .unwrap_or_default();
        Ok(self
            .opener(channel, round)?
            .map(|opener| Relay { opener, hop }))
    }

    /// Records one wake-up, or holds it if the round is at a limit. Returns its id.
    pub(super) fn hand_off(
        &self,
        origin: &EnteredMessage<'_>,
        recipient: &Recipient<'_>,
    ) -> Result<i64> {
        let EnteredMessage {
            channel,
            post,
            asker,
            cause:
                Cause {
                    round,
                    allowance,
                    hop,
                },
            now,
            ..
        } = origin;
        let Recipient {
            member,
            answer,
            held_by,
        } = recipient;
        let is_supervision = member.supervisor && !mention::names(origin.body, &member.handle);
        let held_by = match held_by {
            None if origin.is_limited => RoundCounts {
                is_supervision,
                ..self.tally(origin, member)?
            }
            .limit(channel),
            given => *given,
        };
        let state = match (held_by, answer) {
            (Some(_), _) => WakeState::Held,
            (None, Some(_)) => WakeState::Queued,
            (None, None) => WakeState::Sent,
        };
        if held_by.is_none() {
            self.run(
                "UPDATE rounds SET wake_ups = wake_ups + 1 WHERE id = ?",
                [round],
            )?;
        }
        let is_watched = !member.supervisor
            && channel
                .members
                .iter()
                .any(|other| other.supervisor && other.is_wakeable());
        self.insert(
            "INSERT INTO wakes (post, round, allowance, hop, channel, member, session, asker, answer,
                                at, state, is_away, is_watched, is_supervision, held_by)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                post,
                round,
                allowance,
                hop,
                channel.name,
                member.handle,
                member.queue_name(),
                asker,
                answer,
                Micros(*now),
                Json(state),
                member.away.is_some(),
                is_watched,
is_supervision,
                held_by.map(Json),
            ],
        )
    }

    fn tally(&self, origin: &EnteredMessage<'_>, member: &Member) -> Result<RoundCounts> {
        let EnteredMessage {
            channel,
            cause:
                Cause {
                    round,
                    allowance,
                    hop,
                },
            is_opening,
            ..
        } = *origin;
        let sql = "SELECT wake_ups FROM rounds WHERE id = ?";
        let (wake_ups,) = self.row(sql, [round])?.unwrap_or_default();
        let mut tally = RoundCounts {
            hop,
            wake_ups,
            is_opening,
            ..RoundCounts::default()
        };
        let Limits {
            max_answers,
            max_per_agent,
            ..
        } = channel.limits;
        if channel.routing == Routing::Lead && max_answers.max(max_per_agent) > 0 && wake_ups > 0 {
            let sql = "SELECT count(*), count(*) FILTER (WHERE member = ?) FROM wakes
                       WHERE round = ? AND allowance = ? AND channel = ? AND NOT is_supervision
                       AND state IN ('released', 'queued', 'sent', 'closed', 'retried')";
            let values = params![member.handle, round, allowance, channel.name];
            (tally.answers, tally.own) = self.row(sql, values)?.unwrap_or_default();
        }
        Ok(tally)
    }

    /// Whether a limit may hold a post by `author` that wakes `count` members. It allows for a few
    /// posts that have yet to be entered.
    pub fn may_hold(
        &self,
        channel: &Channel,
        author: &Member,
        prompts: &Prompts,
        count: u32,
    ) -> Result<bool> {
        const UNENTERED_POSTS: u32 = 3;
        let mut hop = 0;
        let mut wake_ups = 0;
        if let Some(cause) = self.cause(&channel.name, author, prompts)? {
            let sql = "SELECT wake_ups FROM rounds WHERE id = ?";
            (wake_ups,) = self.row(sql, [cause.round])?.unwrap_or_default();
            hop = cause.hop;
        }
        let wake_ups = count
            .saturating_mul(UNENTERED_POSTS + 1)
            .saturating_add(wake_ups);
        let tally = RoundCounts {
            hop,
            wake_ups,
            answers: wake_ups,
            own: wake_ups,
            ..RoundCounts::default()
        };
        Ok(tally.limit(channel).is_some())
    }
}
