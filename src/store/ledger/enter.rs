//! Enters a message in the ledger: finds the round that it belongs to, and records its wake-ups.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::causes::{AuthorTriggers, Cause};
use super::database::Ledger;
use super::hand_offs::{EnteredMessage, Recipient};
use super::rounds::RoundOrigin;
use super::wakes::Wake;
use crate::Result;
use crate::protocol::channel::limits::Limit;
use crate::protocol::{Channel, ChannelName, Member, Message, Place};

/// A new message, with the members that routing has chosen for it.
pub struct Arrival<'a> {
    pub channel: &'a Channel,
    pub place: Place,
    pub message: &'a Message,
    pub recipients: Vec<Recipient<'a>>,
    /// What has set the message's author to work.
    pub prompts: &'a AuthorTriggers,
    /// Set if the message was posted on another host, which has already chosen its round and
    /// applied the limits.
    pub relay: Option<&'a Relay>,
    pub now: Timestamp,
}

impl Arrival<'_> {
    /// `None` if the author is no member.
    fn author(&self) -> Option<&Member> {
        let mut members = self.channel.members.iter();
        members.find(|member| self.message.author.is(&member.handle))
    }

    /// Whether it is an old message that has been copied in, and is held for that.
    fn is_history(&self) -> bool {
        let mut recipients = self.recipients.iter();
        recipients.any(|recipient| recipient.held_by == Some(Limit::History))
    }
}

/// A message's place in a round, as the host that it was posted on has decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    /// The round's first message in this channel. Each host numbers its rounds itself, so hosts
    /// name a round by this message.
    pub opener: Place,
    /// The hop of the sessions that the message wakes.
    pub hop: u32,
}

impl Ledger {
    /// Records a message in its round, and returns its wake-ups, including the held ones. Entering
    /// a message again changes nothing, so intake may repeat it after a crash.
    pub fn enter(&self, arrival: &Arrival<'_>) -> Result<Vec<Wake>> {
        let channel = &arrival.channel.name;
        self.transaction(|| {
            if self.has_post(channel, &arrival.place)? || self.enter_new(arrival)? {
                self.wakes_of(channel, &arrival.place)
            } else {
                Ok(Vec::new())
            }
        })
    }

    /// Records the message as a post, with one wake for each recipient. Returns false if the
    /// message belongs to no round, because it neither continues one nor wakes anyone.
    fn enter_new(&self, arrival: &Arrival<'_>) -> Result<bool> {
        let channel = arrival.channel;
        let author = arrival.author();
        let answered_job = self.answered_by(&channel.name, &arrival.place)?;
        self.settle_earlier_wakes(arrival, answered_job.as_ref())?;

        let continued = self.continued_cause(arrival, answered_job.as_ref())?;
        let cause = match continued {
            Some(cause) => self.under_current_allowance(cause)?,
            None if arrival.recipients.is_empty() => return Ok(false),
            None => self.open_round(RoundOrigin::ThisHost)?,
        };
        let is_opening = continued.is_none();
        // An agent's further posts stay in the round that it has opened.
        if is_opening
            && arrival.prompts.is_agent
            && let Some(agent) = author
        {
            self.set_cause(&channel.name, agent, cause, arrival.now)?;
        }

        let message = EnteredMessage {
            channel,
            post: self.add_post(&channel.name, &arrival.place, cause)?,
            asker: &arrival.message.author,
            body: &arrival.message.body,
            cause,
            is_opening,
            is_limited: arrival.relay.is_none() && !arrival.is_history(),
            now: arrival.now,
        };
        for recipient in &arrival.recipients {
            self.hand_off(&message, recipient)?;
        }
        Ok(true)
    }

    /// Applies what a message means for earlier wakes. It may answer a job, end its author's
    /// silence, or take failures out of the inbox.
    fn settle_earlier_wakes(
        &self,
        arrival: &Arrival<'_>,
        answered_job: Option<&Wake>,
    ) -> Result<()> {
        let channel = arrival.channel;
        if let Some(job) = answered_job {
            self.record_answer(job, arrival.message)?;
        }
        match arrival.author() {
            Some(agent) if agent.is_agent() => self.end_silence(&channel.name, &agent.handle),
            Some(_person) => self.dismiss_failures_of_mentioned(channel, arrival.message),
            None => Ok(()),
        }
    }

    /// A person who writes to an agent again has dealt with its earlier failures.
    fn dismiss_failures_of_mentioned(&self, channel: &Channel, message: &Message) -> Result<()> {
        for handle in channel.mentioned_in(&message.body) {
            if let Some(member) = channel.member(&handle)
                && let Some(session) = &member.session
            {
                self.dismiss_failures(&channel.name, session)?;
            }
        }
        Ok(())
    }

    /// The point in a round that a message goes on from. With `None`, it can only start a round.
    fn continued_cause(
        &self,
        arrival: &Arrival<'_>,
        answered_job: Option<&Wake>,
    ) -> Result<Option<Cause>> {
        let channel = &arrival.channel.name;
        if let Some(relay) = arrival.relay {
            let cause = self.cause_of_relay(channel, &arrival.place, relay)?;
            return Ok(Some(cause));
        }
        if arrival.is_history() {
            return Ok(Some(self.cause_of_history(channel)?));
        }
        if let Some(job) = answered_job {
            return self.cause_of_wake(job.id);
        }
        match arrival.author() {
            Some(author) if author.is_agent() => {
                self.cause_of_author(channel, author, arrival.prompts)
            }
            _ => Ok(None),
        }
    }

    /// All old messages that are held in a channel share a round, so that they get one note and one
    /// inbox item.
    fn cause_of_history(&self, channel: &ChannelName) -> Result<Cause> {
        let sql =
            "SELECT round FROM wakes WHERE state = 'held' AND channel = ? AND held_by = 'history'";
        match self.value(sql, [channel])? {
            Some(round) => Ok(Cause::start_of(round)),
            None => self.open_round(RoundOrigin::ThisHost),
        }
    }

    /// Finds or opens the round that another host has put a message in.
    fn cause_of_relay(&self, channel: &ChannelName, place: &Place, relay: &Relay) -> Result<Cause> {
        let round = if let Some(opener) = self.post_of(channel, &relay.opener)? {
            opener.round
        } else {
            let opened = self.open_round(RoundOrigin::OtherHost)?;
            // This host has not entered the round's first message. That message gets a row now, so
            // that later messages of the round find the same round.
            if relay.opener != *place {
                self.add_post(channel, &relay.opener, opened)?;
            }
            opened.round
        };
        Ok(Cause {
            round,
            allowance_seq: self.current_allowance_seq(round)?,
            hop: relay.hop,
        })
    }

    /// What other hosts need to know of a message that has been entered.
    pub fn relay_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Relay>> {
        let Some(post) = self.post_of(channel, place)? else {
            return Ok(None);
        };
        let sql = "SELECT hop FROM posts WHERE id = ?";
        let hop = self.value(sql, [post.id])?.unwrap_or_default();
        let opener = self.opener(channel, post.round)?;
        Ok(opener.map(|opener| Relay { opener, hop }))
    }
}
