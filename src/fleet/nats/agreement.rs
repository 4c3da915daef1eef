//! A post's key and `--if-latest`, decided for all hosts by the broker's compare-and-set.
//!
//! On one machine, the channel's lock decides both. In a fleet, a host must first publish a
//! *claim*, which the broker accepts only if no other host has published on that subject in
//! between. A key is claimed once and for all. `--if-latest` claims the conversation's *turn*,
//! which is the right to make its next conditional post. The turn ends when the message that it
//! names has arrived.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::broker::{JetStream, claim_subject, log_subject};
use super::links::{Links, new_deadline, within};
use crate::error::Kind;
use crate::fleet::bridge::Port;
use crate::fs::ids;
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::{Conversation, Handle, Line, MessageId};
use crate::store::{Disk, Store, content_digest, key_is_taken};
use crate::{Error, Result};

/// How long to wait for a message that another host has claimed, and is about to send.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A turn expires after this long. Its host may have failed between the claim and the post, and the
/// conversation would otherwise take no conditional post again.
const TURN_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

/// Says which message a key stands for, with a digest of that message's content.
#[derive(Serialize, Deserialize)]
pub struct KeyClaim {
    pub id: MessageId,
    pub digest: u64,
}

/// Claims the right to make the next conditional post in a conversation.
#[derive(Serialize, Deserialize)]
struct TurnClaim {
    /// The message that is to be posted, or `None` once the turn has been given up.
    id: Option<MessageId>,
    at: Timestamp,
}

/// Where this host's [`TurnClaim`] is in the stream.
struct HeldTurn {
    subject: String,
    position: u64,
}

/// A post's key, with a digest of the post's content.
struct KeyedContent {
    key: Line,
    digest: u64,
}

impl KeyedContent {
    /// Returns the message that a claim of this key names. Fails if that has other content.
    fn matching_id(&self, claim: KeyClaim) -> Result<MessageId> {
        if claim.digest != self.digest {
            return Err(key_is_taken(&self.key, &claim.id));
        }
        Ok(claim.id)
    }
}

/// The steps by which the fleet agrees on one post.
struct Negotiation<'a> {
    disk: &'a Disk,
    port: &'a Port,
    stream: JetStream,
    deadline: Instant,
    to: Conversation,
    /// The id that the post has, unless its key already stands for another message.
    own_id: MessageId,
    key: Option<KeyedContent>,
}

impl Negotiation<'_> {
    /// Makes the post, unless it has been made before. Either way, returns the message.
    fn post(&self, mut post: Post, append: impl FnOnce(&Post) -> Result<Posted>) -> Result<Posted> {
        // Read this before looking for the message, so that one arriving meanwhile lies after it.
        post.after = self.disk.last_id(&self.to)?;

        let id = self.claimed_id()?.unwrap_or(self.own_id.clone());
        if self.is_posted(&id)? {
            return Ok(Posted::new(id, self.to.file.clone()));
        }

        let Some(latest) = &post.conditions.if_latest else {
            return self.claim_key_and_append(post, &id, append);
        };
        let turn = self.take_turn(&id, latest)?;
        let outcome = self.claim_key_and_append(post, &id, append);
        let has_used_turn = outcome.as_ref().is_ok_and(|posted| posted.id == id);
        if !has_used_turn {
            self.give_up_turn(&turn);
        }
        outcome
    }

    fn claim_key_and_append(
        &self,
        mut post: Post,
        id: &MessageId,
        append: impl FnOnce(&Post) -> Result<Posted>,
    ) -> Result<Posted> {
        let agreed_id = self.claim_key(id)?;
        if agreed_id != *id && self.is_posted(&agreed_id)? {
            return Ok(Posted::new(agreed_id, self.to.file.clone()));
        }

        // If the key was claimed earlier and its message has not come, that host may have failed
        // before it posted. This post takes the claimed id, so the two can never both be appended.
        post.id = Some(agreed_id);
        post.conditions.is_agreed = true;
        append(&post)
    }

    /// Returns the message that the post's key already stands for, if any.
    fn claimed_id(&self) -> Result<Option<MessageId>> {
        let Some(content) = &self.key else {
            return Ok(None);
        };
        let subject = claim_subject(&self.to.channel, "key", content.key.as_str());
        match within(self.deadline, self.stream.last_json(&subject))? {
            (_, Some(claim)) => content.matching_id(claim).map(Some),
            (_, None) => Ok(None),
        }
    }

    /// Claims the post's key, if it has one, for `id`. Returns the id that the post is to have,
    /// which differs if the key was claimed first for another.
    fn claim_key(&self, id: &MessageId) -> Result<MessageId> {
        let Some(content) = &self.key else {
            return Ok(id.clone());
        };
        let subject = claim_subject(&self.to.channel, "key", content.key.as_str());
        let claim = KeyClaim {
            id: id.clone(),
            digest: content.digest,
        };
        loop {
            let (position, earlier) = within(self.deadline, self.stream.last_json(&subject))?;
            if let Some(earlier) = earlier {
                return content.matching_id(earlier);
            }
            if self.publish_claim(&subject, position, &claim)?.is_some() {
                return Ok(claim.id);
            }
        }
    }

    /// Claims the conversation's next conditional post for `id`, if `latest` is its last message.
    fn take_turn(&self, id: &MessageId, latest: &MessageId) -> Result<HeldTurn> {
        let subject = claim_subject(&self.to.channel, "turn", &self.to.file.to_string());
        loop {
            let (last_position, last_turn) =
                within(self.deadline, self.stream.last_json(&subject))?;
            self.catch_up()?;
            if let Some(last_turn) = last_turn {
                self.wait_for_turn_to_end(last_turn, id)?;
            }
            self.disk.require_latest(&self.to, latest)?;

            let claim = TurnClaim {
                id: Some(id.clone()),
                at: Timestamp::now(),
            };
            if let Some(position) = self.publish_claim(&subject, last_position, &claim)? {
                return Ok(HeldTurn { subject, position });
            }
        }
    }

    /// Fails if the turn is for another message than `id`, and that message does not arrive.
    fn wait_for_turn_to_end(&self, turn: TurnClaim, id: &MessageId) -> Result<()> {
        let Some(other) = turn.id else {
            return Ok(());
        };
        let has_expired = Timestamp::now().duration_since(turn.at) >= TURN_LIFETIME;
        if has_expired || other == *id || self.arrives(&other)? {
            return Ok(());
        }
        let message = format!(
            "nothing was posted: another host is posting {other} in {}",
            self.to
        );
        Err(Error::new(Kind::Conflict, message).hint("read again in a moment"))
    }

    /// Frees a turn that was not used. If this fails, the turn expires by itself.
    fn give_up_turn(&self, turn: &HeldTurn) {
        let claim = TurnClaim {
            id: None,
            at: Timestamp::now(),
        };
        let _ = self.publish_claim(&turn.subject, turn.position, &claim);
    }

    /// Returns the claim's stream position, or `None` if another host claimed first.
    fn publish_claim(
        &self,
        subject: &str,
        after: u64,
        claim: &impl Serialize,
    ) -> Result<Option<u64>> {
        within(
            self.deadline,
            self.stream.publish_json_after(subject, after, claim),
        )
    }

    /// Whether the message is in this host's files. For an id from an earlier claim, this first
    /// gives the message time to arrive.
    fn is_posted(&self, id: &MessageId) -> Result<bool> {
        if *id == self.own_id {
            return self.disk.knows(&self.to, id);
        }
        // Another host may have posted it just now.
        self.catch_up()?;
        self.arrives(id)
    }

    /// Waits until the channel's link has applied all that the stream has now.
    fn catch_up(&self) -> Result<()> {
        within(self.deadline, async {
            let end = self
                .stream
                .last_position(&log_subject(&self.to.channel))
                .await?;
            let mut applied = self.port.position.subscribe();
            let _ = applied.wait_for(|position| *position >= end).await;
            Ok(())
        })
    }

    /// Waits a moment for a message, and returns whether it is here.
    fn arrives(&self, id: &MessageId) -> Result<bool> {
        let started = Instant::now();
        while !self.disk.knows(&self.to, id)? {
            if started.elapsed() > ARRIVAL_TIMEOUT {
                return Ok(false);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }
}

fn try_later(error: Error) -> Error {
    if error.kind != Kind::NoServer {
        return error;
    }
    error.hint(
        "nothing was posted: a key or --if-latest needs the fleet's agreement; try again later",
    )
}

impl Links {
    /// Posts once the fleet has agreed; `append` makes the local post. Call this from a thread that
    /// may block.
    pub fn post_agreed(
        &self,
        post: Post,
        author: &Handle,
        append: impl FnOnce(&Post) -> Result<Posted>,
    ) -> Result<Posted> {
        let Some((state, port)) = self.of_channel(&post.channel) else {
            return append(&post);
        };
        let deadline = new_deadline();
        let stream = state.stream_in_step(port, deadline).map_err(try_later)?;

        let to = post.conversation();
        let message = ids::message(post.id.clone(), author, &post.body)?;
        let key = match &post.conditions.key {
            Some(key) if !key.is_empty() => Some(KeyedContent {
                key: key.clone(),
                digest: content_digest(&to.file, &message),
            }),
            _ => None,
        };

        let negotiation = Negotiation {
            disk: &state.disk,
            port,
            stream,
            deadline,
            to,
            own_id: message.id,
            key,
        };
        negotiation.post(post, append).map_err(try_later)
    }
}
