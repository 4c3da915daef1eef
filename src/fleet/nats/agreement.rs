//! A post's key and `--if-latest`, decided for all hosts by the broker's compare-and-set.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::broker::{JetStream, claim_subject, log_subject};
use super::links::{Links, LinksState};
use crate::error::Kind;
use crate::fleet::bridge::{Contact, Port};
use crate::fleet::host::cut_off;
use crate::fs::ids;
use crate::protocol::ChannelName;
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::{Conversation, Line, MessageId};
use crate::store::{Disk, Store, content_digest, key_is_taken};
use crate::{Error, Result};

/// The total time allowed for an agreement. It is less than a command waits for its server.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
/// How long to wait for a message that another host has claimed, and is about to send.
const ARRIVAL: Duration = Duration::from_secs(1);
const ARRIVAL_POLL: Duration = Duration::from_millis(10);
/// A turn whose message has not come by then belongs to a host that failed in between.
const TURN_LIFE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct KeyClaim {
    pub id: MessageId,
    pub digest: u64,
}

/// The last conditional post of a conversation. `None` once it has been given up.
#[derive(Serialize, Deserialize)]
struct TurnClaim {
    id: Option<MessageId>,
    at: Timestamp,
}

struct Negotiation<'a> {
    disk: &'a Disk,
    port: &'a Port,
    to: Conversation,
    stream: JetStream,
    deadline: Instant,
}

pub(super) fn within<T>(deadline: Instant, work: impl Future<Output = Result<T>>) -> Result<T> {
    let left = deadline.saturating_duration_since(Instant::now());
    Handle::current().block_on(async {
        timeout(left, work)
            .await
            .map_err(|_| cut_off("no agreement was reached in time"))?
    })
}

impl Negotiation<'_> {
    /// Returns the subject's last message and its stream position, which is 0 if there is none.
    fn last<T: DeserializeOwned>(&self, subject: &str) -> Result<(u64, Option<T>)> {
        let last = within(self.deadline, self.stream.last(subject))?;
        Ok(last.map_or((0, None), |last| {
            (last.sequence, serde_json::from_slice(&last.payload).ok())
        }))
    }

    /// Publishes a claim. Returns `None` if another host claimed first.
    fn claim(&self, subject: &str, after: u64, claim: &impl Serialize) -> Result<Option<u64>> {
        let payload =
            serde_json::to_vec(claim).map_err(|cause| Error::failed(cause.to_string()))?;
        within(
            self.deadline,
            self.stream.publish_after(subject.into(), after, payload),
        )
    }

    fn catch_up(&self) -> Result<()> {
        within(self.deadline, async {
            let end = self
                .stream
                .last(&log_subject(&self.to.channel))
                .await?
                .map_or(0, |last| last.sequence);
            let _ = self
                .port
                .position
                .subscribe()
                .wait_for(|position| *position >= end)
                .await;
            Ok(())
        })
    }

    fn arrives(&self, id: &MessageId) -> Result<bool> {
        let started = Instant::now();
        while !self.disk.knows(&self.to, id)? {
            if started.elapsed() > ARRIVAL {
                return Ok(false);
            }
            std::thread::sleep(ARRIVAL_POLL);
        }
        Ok(true)
    }

    /// The id that the key stands for. With an `offer`, a free key is claimed for that.
    fn key(&self, key: &Line, digest: u64, offer: Option<&MessageId>) -> Result<Option<MessageId>> {
        let subject = claim_subject(&self.to.channel, "key", key.as_str());
        loop {
            match (self.last::<KeyClaim>(&subject)?, offer) {
                ((_, Some(claim)), _) if claim.digest == digest => return Ok(Some(claim.id)),
                ((_, Some(claim)), _) => return Err(key_is_taken(key, &claim.id)),
                (_, None) => return Ok(None),
                ((after, None), Some(id))
                    if self
                        .claim(
                            &subject,
                            after,
                            &KeyClaim {
                                id: id.clone(),
                                digest,
                            },
                        )?
                        .is_some() =>
                {
                    return Ok(Some(id.clone()));
                }
                _ => {}
            }
        }
    }

    /// Returns the claim's subject and place.
    fn take_turn(&self, id: &MessageId, latest: &MessageId) -> Result<(String, u64)> {
        let subject = claim_subject(&self.to.channel, "turn", &self.to.file.to_string());
        loop {
            let (after, last) = self.last::<TurnClaim>(&subject)?;
            self.catch_up()?;
            let recent = last.filter(|turn| Timestamp::now().duration_since(turn.at) < TURN_LIFE);
            if let Some(other) = recent.and_then(|turn| turn.id).filter(|other| other != id)
                && !self.arrives(&other)?
            {
                let message = format!(
                    "nothing was posted: another host is posting {other} in {}",
                    self.to
                );
                return Err(Error::new(Kind::Conflict, message).hint("read again in a moment"));
            }
            self.disk.require_latest(&self.to, latest)?;
            if let Some(place) = self.claim(
                &subject,
                after,
                &TurnClaim {
                    id: Some(id.clone()),
                    at: Timestamp::now(),
                },
            )? {
                return Ok((subject, place));
            }
        }
    }

    fn post(
        &self,
        mut post: Post,
        author: &crate::protocol::Handle,
        append: impl FnOnce(&Post) -> Result<Posted>,
    ) -> Result<Posted> {
        let conditions = post.conditions.clone();
        let message = ids::message(post.id.clone(), author, &post.body)?;
        let (digest, key) = (
            content_digest(&self.to.file, &message),
            conditions.key.as_ref().filter(|key| !key.is_empty()),
        );
        // Read this before looking for the message, so that one arriving meanwhile lies after it.
        post.after = self.disk.last_id(&self.to)?;
        let landed = |id| Ok(Posted::new(id, self.to.file.clone()));
        let has_landed = |id: &MessageId| {
            if *id == message.id {
                self.disk.knows(&self.to, id)
            } else {
                self.catch_up().and_then(|()| self.arrives(id))
            }
        };
        let id = key
            .map(|key| self.key(key, digest, None))
            .transpose()?
            .flatten()
            .unwrap_or(message.id.clone());
        if has_landed(&id)? {
            return landed(id);
        }
        let turn = conditions
            .if_latest
            .as_ref()
            .map(|latest| self.take_turn(&id, latest))
            .transpose()?;
        let outcome = key
            .map_or(Ok(None), |key| self.key(key, digest, Some(&id)))
            .and_then(|agreed| {
                match agreed {
                    Some(other) if other != id && has_landed(&other)? => landed(other),
                    // Whoever claimed the key may have failed before its post; then this is that post.
                    agreed => {
                        (post.id, post.conditions.is_agreed) = (agreed.or(Some(id.clone())), true);
                        append(&post)
                    }
                }
            });
        if let Some((subject, place)) =
            turn.filter(|_| !outcome.as_ref().is_ok_and(|posted| posted.id == id))
        {
            let _ = self.claim(
                &subject,
                place,
                &TurnClaim {
                    id: None,
                    at: Timestamp::now(),
                },
            );
        }
        outcome
    }
}

impl LinksState {
    /// The stream, once a channel's link has caught up with it.
    pub(super) fn stream_in_step(&self, port: &Port, deadline: Instant) -> Result<JetStream> {
        let mut contact = port.contact.subscribe();
        let in_step = async {
            match contact
                .wait_for(|contact| *contact != Contact::CatchingUp)
                .await
                .as_deref()
            {
                Ok(Contact::Lost(why)) => Err(Error::new(Kind::NoServer, why)),
                _ => Ok(()),
            }
        };
        within(deadline, in_step)?;
        within(deadline, self.broker.stream())
    }
}

impl Links {
    pub(super) fn of_channel(&self, channel: &ChannelName) -> Option<(&LinksState, &Port)> {
        self.0
            .as_deref()
            .and_then(|state| Some((state, &**state.bridge.port(channel)?)))
    }

    /// Posts once the fleet has agreed; `append` makes the local post. Call this from a thread that
    /// may block.
    pub fn post_agreed(
        &self,
        post: Post,
        author: &crate::protocol::Handle,
        append: impl FnOnce(&Post) -> Result<Posted>,
    ) -> Result<Posted> {
        let Some((state, port)) = self.of_channel(&post.channel) else {
            return append(&post);
        };
        let try_later = |error: Error| {
            match error.kind {
            Kind::NoServer => error.hint("nothing was posted: a key or --if-latest needs the fleet's agreement; try again later"),
            _ => error,
        }
        };
        let (disk, deadline) = (&state.disk, Instant::now() + PATIENCE);
        let stream = state.stream_in_step(port, deadline).map_err(try_later)?;
        Negotiation {
            disk,
            port,
            to: post.conversation(),
            stream,
            deadline,
        }
        .post(post, author, append)
        .map_err(try_later)
    }
}
