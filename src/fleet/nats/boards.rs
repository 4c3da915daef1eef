//! A shared channel's task board. The broker's compare-and-set gives its events one order.
//!
//! Each event has a subject of its own, named by its number, on which only the first host to publish
//! wins. A host's log is a copy of those subjects, which it brings up to date before it decides.

use std::time::Instant;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::agreement::{PATIENCE, within};
use super::broker::JetStream;
use super::links::Links;
use crate::board::{Board, BoardCommit};
use crate::error::Kind;
use crate::fleet::{Contact, Port};
use crate::protocol::ChannelName;
use crate::protocol::team::task::TaskId;
use crate::store::Disk;
use crate::store::tasks::{self, Boards};
use crate::{Error, Result};

/// The most events that are fetched at once.
const MAX_WINDOW: u64 = 128;

/// How long the fleet waits for the rest of a board whose host has stopped sending it.
const SEED_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// Published before a host sends its log, so that no other takes a part of that for the whole.
#[derive(Serialize, Deserialize)]
struct Seed {
    events: u64,
    at: Timestamp,
}

pub(super) struct SharedBoard<'a> {
    pub disk: &'a Disk,
    pub port: &'a Port,
    pub stream: &'a JetStream,
}

impl SharedBoard<'_> {
    fn subject(&self, number: u64) -> String {
        format!("desk.{}.task.{number}", self.port.channel)
    }

    fn fetch(&self, numbers: std::ops::Range<u64>) -> Result<Vec<BoardCommit>> {
        let one = async |number| self.stream.last(&self.subject(number)).await;
        let found = within(Instant::now() + PATIENCE, try_join_all(numbers.map(one)))?;
        found
            .into_iter()
            .map_while(|message| Some(tasks::parse(&message?.payload)))
            .collect()
    }

    /// Returns false if another event has that number.
    fn publish(&self, event: &BoardCommit) -> Result<bool> {
        let published =
            self.stream
                .publish_after(self.subject(event.number), 0, tasks::encode(event)?);
        Ok(within(Instant::now() + PATIENCE, published)?.is_some())
    }

    fn load(&self) -> Result<Board> {
        let loaded = Boards::of(self.disk)?
            .load(&self.port.channel)?
            .unwrap_or_default();
        loaded.whole()
    }

    /// Rival boards must not share an announcement, so its subject names the board's first task.
    fn seed_subject(&self, board: &Board) -> Result<String> {
        let first = board.task(TaskId::at(0))?.thread.digest();
        Ok(format!("desk.{}.task.seed.{first:016x}", self.port.channel))
    }

    /// The last announcement on a subject, and its stream position.
    fn announced(&self, subject: &str) -> Result<(Option<Seed>, u64)> {
        let last = within(Instant::now() + PATIENCE, self.stream.last(subject))?;
        Ok(last.map_or((None, 0), |it| {
            (serde_json::from_slice(&it.payload).ok(), it.sequence)
        }))
    }

    /// `change` is given the number that has been announced. An unchanged one is not renewed.
    fn announce(&self, board: &Board, change: impl Fn(u64) -> u64) -> Result<()> {
        let subject = self.seed_subject(board)?;
        loop {
            let (known, after) = self.announced(&subject)?;
            let known = known.map_or(0, |seed| seed.events);
            let seed = Seed {
                events: change(known),
                at: Timestamp::now(),
            };
            let payload =
                serde_json::to_vec(&seed).map_err(|cause| Error::failed(cause.to_string()))?;
            let publish = self.stream.publish_after(subject.clone(), after, payload);
            if seed.events == known || within(Instant::now() + PATIENCE, publish)?.is_some() {
                return Ok(());
            }
        }
    }

    /// Like [`Self::catch_up`], but fails while a part of the board is still to come.
    fn catch_up_wholly(&self) -> Result<(Board, bool)> {
        let (board, has_changed) = self.catch_up()?;
        let have = board.events();
        if have > 0
            && let (Some(Seed { events: total, at }), _) =
                self.announced(&self.seed_subject(&board)?)?
            && have < total
            && Timestamp::now().duration_since(at) < SEED_LIFE
        {
            let problem =
                format!("only {have} of the board's {total} events have come from its host");
            return Err(Error::new(Kind::NoServer, problem));
        }
        Ok((board, has_changed))
    }

    /// Publishes the events that the broker lacks, as when the channel has just been shared or the
    /// broker has lost data. Returns false if the broker has others in their place.
    fn seed(&self, board: &Board) -> Result<bool> {
        let events = board.events();
        self.announce(board, |known| known.max(events))?;
        let mut is_same = Ok(true);
        Boards::of(self.disk)?.each_event(&self.port.channel, "", |event| {
            let is_there = || {
                Ok(self
                    .fetch(event.number..event.number + 1)?
                    .iter()
                    .any(|it| it.id == event.id))
            };
            if is_same == Ok(true) {
                is_same = self
                    .publish(&event)
                    .and_then(|is_new| if is_new { Ok(true) } else { is_there() });
            }
        })?;
        if is_same == Ok(false) {
            self.announce(board, |known| if known == events { 0 } else { known })?;
        }
        is_same
    }

    /// Makes the log and the stream the same. Returns the board, and whether it has changed.
    pub fn catch_up(&self) -> Result<(Board, bool)> {
        let (boards, Port { channel, host, .. }) = (Boards::of(self.disk)?, self.port);
        let mut board = self.load()?;
        let mut has_changed = false;
        let mut window = 1;
        loop {
            let last = board.events();
            let mut events = self.fetch(last.max(1)..last + window + 1)?;
            if last > 0
                && !events
                    .first()
                    .is_some_and(|event| board.is_last_event(&event.id))
            {
                if !self.seed(&board)? {
                    let path = boards.set_aside(channel)?;
                    let problem = format!(
                        "the fleet has another task board for #{channel} than this host had"
                    );
                    self.disk.home().report(
                        &Error::failed(problem)
                            .hint(format!("this host's is kept as {}", path.display())),
                    );
                }
                events.clear();
            } else if events.last().is_none_or(|event| event.number <= last) {
                return Ok((board, has_changed));
            }
            boards.add(channel, &events, Some(host))?;
            (board, has_changed, window) = (self.load()?, true, MAX_WINDOW.min(window * 4));
        }
    }

    /// Returns false if another host was first.
    fn commit(&self, mut event: BoardCommit) -> Result<bool> {
        let Port { channel, host, .. } = self.port;
        event.host = Some(host.clone());
        let doubt = |error: Error| {
            error.hint(format!(
                "it may have happened: see desk tasks list {channel} --all"
            ))
        };
        if !self.publish(&event).map_err(doubt)? {
            return Ok(false);
        }
        Boards::of(self.disk)?
            .add(channel, &[event], Some(host))
            .map_err(doubt)
            .map(|_| true)
    }
}

impl Links {
    fn with_board<T>(
        &self,
        channel: &ChannelName,
        work: impl FnOnce(&SharedBoard<'_>) -> Result<T>,
    ) -> Result<T> {
        let try_later = |error: Error| match (error.kind, &error.hint) {
            (Kind::NoServer, None) => error.hint(
                "nothing was changed: a shared board needs the fleet's agreement; try again later",
            ),
            _ => error,
        };
        let unknown = || {
            Error::new(
                Kind::NoServer,
                format!("#{channel} is shared, but this server does not share it"),
            )
        };
        let (state, port) = self
            .of_channel(channel)
            .ok_or_else(unknown)
            .map_err(try_later)?;
        // A task that an agent has finished is worth waiting out a short loss of contact.
        let mut contact = port.contact.subscribe();
        let _ = within(Instant::now() + PATIENCE, async {
            Ok(contact.wait_for(|it| *it == Contact::InStep).await.is_ok())
        });
        let stream = state
            .stream_in_step(port, Instant::now() + PATIENCE)
            .map_err(try_later)?;
        work(&SharedBoard {
            disk: &state.disk,
            port,
            stream: &stream,
        })
        .map_err(try_later)
    }

    /// Lets `decide` add an event to the fleet's board. It is asked again if another host was first.
    /// Call this from a thread that may block.
    pub fn change_board<T>(
        &self,
        channel: &ChannelName,
        decide: impl Fn(&mut Board) -> Result<(Option<BoardCommit>, T)>,
    ) -> Result<T> {
        self.with_board(channel, |shared| {
            // Whoever loses has seen another event land, so the fleet as a whole always gets on.
            loop {
                let (event, result) = decide(&mut shared.catch_up_wholly()?.0)?;
                if event.map_or(Ok(true), |event| shared.commit(event))? {
                    return Ok(result);
                }
            }
        })
    }

    /// Adds an event that was decided on this host's log, unless the fleet's has moved on.
    pub fn propose(&self, channel: &ChannelName, event: BoardCommit) -> Result<()> {
        self.with_board(channel, |shared| {
            let (board, has_changed) = shared.catch_up_wholly()?;
            if !has_changed && board.events() + 1 == event.number && !shared.commit(event)? {
                shared.catch_up()?;
            }
            Ok(())
        })
    }
}
