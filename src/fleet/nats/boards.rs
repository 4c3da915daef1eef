//! A shared channel's task board. The broker's compare-and-set gives its events one order.
//!
//! Each event has a subject of its own, named by its number, on which only the first host to
//! publish wins. A host's log is a copy of those subjects, which it brings up to date before it
//! decides.
//!
//! To *seed* is to publish a log that the stream lacks, as when a channel with a board is first
//! shared. That takes one publish for each event, so the host first announces how many will come.

use std::collections::HashMap;
use std::ops::Range;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::broker::{JetStream, NO_POSITION};
use super::erasure::SentRevision;
use super::links::{Links, new_deadline, within};
use crate::board::{Board, BoardCommit, TaskEvent, TaskStep};
use crate::error::Kind;
use crate::fleet::bridge::{Contact, Port};
use crate::protocol::team::task::TaskId;
use crate::protocol::{ChannelName, MessageId, Place};
use crate::store::Disk;
use crate::store::tasks::{self, Boards};
use crate::{Error, Result};

/// The most events that are fetched at once.
const MAX_WINDOW: u64 = 128;

/// A log is usually up to date, so the first fetch asks for one new event. Each further fetch asks
/// for this many times more.
const WINDOW_GROWTH: u64 = 4;

/// How long the fleet waits for the rest of a board whose host has stopped sending it.
const SEED_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// A host publishes the length of its log before it sends that log, so that no other host takes a
/// part of it for the whole.
#[derive(Serialize, Deserialize)]
struct SeedAnnouncement {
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

    /// Fetches the events with these numbers, up to the first that the stream lacks.
    fn fetch(&self, numbers: Range<u64>) -> Result<Vec<BoardCommit>> {
        let requests = numbers.map(async |number| self.stream.last(&self.subject(number)).await);
        let messages = within(new_deadline(), try_join_all(requests))?;

        let mut events = Vec::new();
        for message in messages {
            let Some(message) = message else { break };
            events.push(tasks::parse(&message.payload)?);
        }
        Ok(events)
    }

    /// Returns false if the stream already has an event with that number.
    fn publish(&self, event: &BoardCommit) -> Result<bool> {
        let subject = self.subject(event.number);
        let payload = tasks::encode(event)?;
        let position = within(
            new_deadline(),
            self.stream.publish_after(subject, NO_POSITION, payload),
        )?;
        Ok(position.is_some())
    }

    fn load(&self) -> Result<Board> {
        let loaded = Boards::of(self.disk)?
            .load(&self.port.channel)?
            .unwrap_or_default();
        loaded.whole()
    }

    /// Returns the subject of this board's announcement. Two hosts may each have had a board before
    /// they shared the channel. The subject names the board's first task, to keep the two apart.
    fn seed_subject(&self, board: &Board) -> Result<String> {
        let first = board.task(TaskId::at(0))?.thread.digest();
        Ok(format!("desk.{}.task.seed.{first:016x}", self.port.channel))
    }

    /// Returns the stream position of the last announcement on a subject, and that announcement.
    fn last_announcement(&self, subject: &str) -> Result<(u64, Option<SeedAnnouncement>)> {
        within(new_deadline(), self.stream.last_json(subject))
    }

    /// Changes the announced number of events. `change` is given the present number. If that stays
    /// the same, the announcement is not renewed.
    fn announce(&self, board: &Board, change: impl Fn(u64) -> u64) -> Result<()> {
        let subject = self.seed_subject(board)?;
        loop {
            let (position, last) = self.last_announcement(&subject)?;
            let announced = last.map_or(0, |last| last.events);
            let announcement = SeedAnnouncement {
                events: change(announced),
                at: Timestamp::now(),
            };
            if announcement.events == announced {
                return Ok(());
            }

            let publish = self
                .stream
                .publish_json_after(&subject, position, &announcement);
            if within(new_deadline(), publish)?.is_some() {
                return Ok(());
            }
        }
    }

    /// Fails while another host is still sending the rest of this board.
    fn require_complete(&self, board: &Board) -> Result<()> {
        let have = board.events();
        if have == 0 {
            return Ok(());
        }
        let (_, Some(announcement)) = self.last_announcement(&self.seed_subject(board)?)? else {
            return Ok(());
        };

        let total = announcement.events;
        let has_expired = Timestamp::now().duration_since(announcement.at) >= SEED_LIFETIME;
        if have >= total || has_expired {
            return Ok(());
        }
        let problem = format!("only {have} of the board's {total} events have come from its host");
        Err(Error::new(Kind::NoServer, problem))
    }

    /// Publishes the events that the broker lacks, as when the channel has just been shared or the
    /// broker has lost data. Returns false if the broker has others in their place.
    fn seed(&self, board: &Board) -> Result<bool> {
        let total = board.events();
        self.announce(board, |announced| announced.max(total))?;

        // `each_commit` cannot be stopped early, so the events after a conflict or an error are
        // visited but not published. The empty needle matches every event.
        let mut all_match = Ok(true);
        Boards::of(self.disk)?.each_commit(&self.port.channel, "", |event| {
            if all_match == Ok(true) {
                all_match = self.ensure_published(&event);
            }
        })?;
        if all_match? {
            return Ok(true);
        }

        // The rest will never come, so our announcement is withdrawn.
        self.announce(
            board,
            |announced| if announced == total { 0 } else { announced },
        )?;
        Ok(false)
    }

    /// Returns false if the stream has another event in this one's place.
    fn ensure_published(&self, event: &BoardCommit) -> Result<bool> {
        if self.publish(event)? {
            return Ok(true);
        }
        let found = self.fetch(event.number..event.number + 1)?;
        Ok(found.iter().any(|theirs| theirs.id == event.id))
    }

    /// Sends this host's log to the stream. If the fleet has another board, the log is set aside.
    fn seed_or_set_aside(&self, board: &Board) -> Result<()> {
        if self.seed(board)? {
            return Ok(());
        }
        let channel = &self.port.channel;
        let path = Boards::of(self.disk)?.set_aside(channel)?;
        let problem = format!("the fleet has another task board for #{channel} than this host had");
        let hint = format!("this host's is kept as {}", path.display());
        self.disk.home().report(&Error::failed(problem).hint(hint));
        Ok(())
    }

    /// Makes the log and the stream the same. Returns the board, and whether it has changed.
    pub fn catch_up(&self) -> Result<(Board, bool)> {
        let Port { channel, host, .. } = self.port;
        let boards = Boards::of(self.disk)?;
        let mut board = self.load()?;
        let mut has_changed = false;
        let mut window = 1;
        loop {
            // Our own last event is fetched too, to see that the stream has the same one. Events
            // are numbered from 1, so an empty log starts there.
            let last = board.events();
            let mut events = self.fetch(last.max(1)..last + window + 1)?;
            let stream_has_our_log = last == 0
                || events
                    .first()
                    .is_some_and(|event| board.is_last_event(&event.id));
            let has_new_events = events.last().is_some_and(|event| event.number > last);

            if !stream_has_our_log {
                self.seed_or_set_aside(&board)?;
                events.clear();
            } else if !has_new_events {
                return Ok((board, has_changed));
            }

            boards.add(channel, &events, Some(host))?;
            board = self.load()?;
            has_changed = true;
            window = MAX_WINDOW.min(window * WINDOW_GROWTH);
        }
    }

    /// Gives the stream's events the texts that our log has for these messages, which have been
    /// edited or deleted there already.
    pub fn redact(&self, revisions: &[SentRevision]) -> Result<()> {
        let mut threads = HashMap::new();
        let mut revised = Vec::new();
        Boards::of(self.disk)?.each_commit(&self.port.channel, "", |mut commit| {
            commit.steps.retain(|step| {
                if matches!(step.event, TaskEvent::Added { .. }) {
                    threads.insert(step.task, step.note.clone());
                }
                let thread = threads.get(&step.task);
                revisions
                    .iter()
                    .any(|revision| may_have_copy(step, thread, revision))
            });
            if !commit.steps.is_empty() {
                revised.push(commit);
            }
        })?;

        for commit in &revised {
            within(new_deadline(), self.replace_steps(commit))?;
        }
        Ok(())
    }

    /// Publishes an event again, with these steps in place of its own, and erases the old one. Its
    /// other steps stay as the stream has them, since another host may have redacted those.
    async fn replace_steps(&self, ours: &BoardCommit) -> Result<()> {
        let subject = self.subject(ours.number);
        while let Some(stored) = self.stream.last(&subject).await? {
            let mut commit = tasks::parse(&stored.payload)?;
            let before = tasks::encode(&commit)?;
            for step in &mut commit.steps {
                if let Some(revised) = ours.steps.iter().find(|ours| ours.note == step.note) {
                    step.event = revised.event.clone();
                }
            }

            let after = tasks::encode(&commit)?;
            if after == before {
                break;
            }
            // If another host comes first, the next pass starts from its version.
            self.stream
                .publish_after(subject.clone(), stored.sequence, after)
                .await?;
        }
        self.stream.erase_all_but_last(&subject).await
    }

    /// Publishes an event, and adds it to this host's log. Returns false if another host was first.
    fn commit(&self, mut event: BoardCommit) -> Result<bool> {
        let Port { channel, host, .. } = self.port;
        let may_have_happened = |error: Error| {
            error.hint(format!(
                "it may have happened: see desk tasks list {channel} --all"
            ))
        };

        event.host = Some(host.clone());
        if !self.publish(&event).map_err(may_have_happened)? {
            return Ok(false);
        }
        Boards::of(self.disk)?
            .add(channel, &[event], Some(host))
            .map_err(may_have_happened)?;
        Ok(true)
    }
}

/// Whether a step may have had the text of a revised message. `thread` is its task's.
fn may_have_copy(step: &TaskStep, thread: Option<&MessageId>, revision: &SentRevision) -> bool {
    let Place { file, id } = &revision.place;
    let is_thread_deleted = revision.body.is_none() && thread == Some(id);
    let is_answer = matches!(
        step.event,
        TaskEvent::Reopened {
            answer: Some(_),
            ..
        }
    );
    step.note == *id || is_thread_deleted || (is_answer && thread == file.parent())
}

/// Tells the user that a lost connection has changed nothing. An error that has a hint keeps it,
/// since that hint may say that the change has happened.
fn try_later(error: Error) -> Error {
    if error.kind != Kind::NoServer || error.hint.is_some() {
        return error;
    }
    error.hint("nothing was changed: a shared board needs the fleet's agreement; try again later")
}

/// Waits a few seconds for lost contact to come back. Otherwise a short outage would refuse the
/// change, which may be an agent's report that it has finished a task.
fn wait_for_contact(port: &Port) {
    let mut contact = port.contact.subscribe();
    let _ = within(new_deadline(), async {
        let _ = contact
            .wait_for(|contact| *contact == Contact::InStep)
            .await;
        Ok(())
    });
}

impl Links {
    fn with_board<T>(
        &self,
        channel: &ChannelName,
        work: impl FnOnce(&SharedBoard<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some((state, port)) = self.of_channel(channel) else {
            let problem = format!("#{channel} is shared, but this server does not share it");
            return Err(try_later(Error::new(Kind::NoServer, problem)));
        };
        wait_for_contact(port);
        let stream = state
            .stream_in_step(port, new_deadline())
            .map_err(try_later)?;

        let shared = SharedBoard {
            disk: &state.disk,
            port,
            stream: &stream,
        };
        work(&shared).map_err(try_later)
    }

    /// Lets `decide` add an event to the fleet's board. It is asked again if another host was
    /// first. Call this from a thread that may block.
    pub fn change_board<T>(
        &self,
        channel: &ChannelName,
        decide: impl Fn(&mut Board) -> Result<(Option<BoardCommit>, T)>,
    ) -> Result<T> {
        self.with_board(channel, |shared| {
            // A host goes round again only after another's event has landed, so the fleet makes
            // progress.
            loop {
                let (mut board, _) = shared.catch_up()?;
                shared.require_complete(&board)?;

                let (event, result) = decide(&mut board)?;
                let Some(event) = event else {
                    return Ok(result);
                };
                if shared.commit(event)? {
                    return Ok(result);
                }
            }
        })
    }

    /// Adds an event that was decided on this host's log, unless the fleet's has moved on.
    pub fn propose(&self, channel: &ChannelName, event: BoardCommit) -> Result<()> {
        self.with_board(channel, |shared| {
            let (board, has_changed) = shared.catch_up()?;
            shared.require_complete(&board)?;
            if has_changed || board.events() + 1 != event.number {
                return Ok(());
            }

            if !shared.commit(event)? {
                shared.catch_up()?;
            }
            Ok(())
        })
    }
}
