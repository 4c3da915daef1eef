//! Keeps one channel in step with the stream: catches up, and then sends and receives in turn.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull;
use futures::StreamExt;
use futures::stream::ReadyChunks;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::boards::SharedBoard;
use super::broker::{BATCHES_AT_ONCE, Broker, JetStream, NO_POSITION, failed, log_subject};
use super::erasure::SentRevision;
use super::links::LinkPhase;
use super::progress::LinkProgress;
use super::roster::LocalHost;
use super::stored::Replacements;
use crate::error::Kind;
use crate::fleet::bridge::{Contact, Port};
use crate::fleet::host::{FleetHost, cut_off};
use crate::protocol::{Conversation, Line, MessageId, Place, Routing};
use crate::store::fleet::config::no_host_has;
use crate::store::fleet::revisions::SharingMark;
use crate::store::{Disk, OpenQuestion};
use crate::{Error, Result};

/// The pause after the broker has failed.
const BROKER_BACKOFF: Duration = Duration::from_millis(250);
/// The pause after a failure that is not the broker's, such as a full disk.
const LOCAL_BACKOFF: Duration = Duration::from_secs(2);
/// How often the task board is compared with the stream. A note usually announces each event, but a
/// host that is killed just after publishing an event never posts its note.
const BOARD_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Applying a batch twice does no harm, so progress is saved only this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// The thread that keeps one shared channel in step.
pub struct ChannelLink {
    pub disk: Disk,
    pub port: Arc<Port>,
    pub broker: Arc<Broker>,
    pub server: Arc<dyn FleetHost>,
    pub phase: watch::Receiver<LinkPhase>,
    pub runtime: Handle,
}

/// A link, from one contact with the broker until that is lost.
pub struct LinkSession<'a> {
    pub link: &'a ChannelLink,
    pub stream: JetStream,
    /// Changes when the connection is lost, which ends this session.
    losses: watch::Receiver<u64>,
    pub progress: LinkProgress,
    /// When `progress` first differed from its file. `None` while the two are the same.
    unsaved_since: Option<Instant>,
    /// How many batches the consumer has delivered. The broker counts them too, so a gap shows.
    pub batches_received: u64,
    /// The positions of our own batches that we have not yet received back from the stream.
    pub own_batches: BTreeSet<u64>,
    pub replacements: Replacements,
    /// The position of the last roster change that we sent.
    pub roster_sent_position: u64,
    /// The file name and the position of each edit and delete that we sent, until it is received
    /// back.
    pub revisions_sent: Vec<(String, u64)>,
    /// The edits and deletes whose old text is still in the stream, and when to erase that.
    pub unerased: Vec<SentRevision>,
    pub erasure_due: Instant,
    /// The messages that this session has published as history, until it has caught up.
    pub seeded: HashSet<Place>,
    /// Those of them that another host has turned out to have edited or deleted.
    pub stale_seeds: HashSet<Place>,
    /// The name that each attachment was sent under, or `None` if it could not be sent.
    pub files_sent: HashMap<String, Option<String>>,
    /// Other hosts' open questions, newest first.
    pub remote_questions: VecDeque<RemoteQuestion>,
    /// Our own open questions, as the other hosts know them.
    pub own_questions: BTreeSet<MessageId>,
    /// When the task board is next compared with the stream. Each of its events has a note, so
    /// a note from another host makes that due at once.
    pub board_due: Instant,
}

/// Another host's question. It is held open here too, so that our notices say where to answer.
pub struct RemoteQuestion {
    pub id: MessageId,
    pub opened_at: Instant,
    pub _guard: OpenQuestion,
}

fn stopped() -> Error {
    Error::new(Kind::ClosedPipe, "the server is stopping")
}

impl ChannelLink {
    /// Blocks until `work` is done, but gives up when the phase reaches `limit`.
    fn block_on<T>(&self, limit: LinkPhase, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut phase = self.phase.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = phase.wait_for(|phase| *phase >= limit) => Err(stopped()),
                done = work => done,
            }
        })
    }

    pub fn local_host(&self) -> LocalHost<'_> {
        LocalHost {
            disk: &self.disk,
            name: &self.port.host,
        }
    }

    /// Runs one session after another, until the server stops.
    pub fn run(self) {
        let _entered = self.runtime.enter();
        while *self.phase.borrow() == LinkPhase::Running {
            let Err(error) = self.open_session().and_then(LinkSession::run_and_save) else {
                continue;
            };
            let backoff = match error.kind {
                Kind::ClosedPipe => return,
                Kind::NoServer => BROKER_BACKOFF,
                _ => LOCAL_BACKOFF,
            };
            self.report_lost_contact(error);

            let _ = self.block_on(LinkPhase::Stopping, async {
                sleep(backoff).await;
                Ok(())
            });
        }
    }

    fn report_lost_contact(&self, mut error: Error) {
        if error.hint.is_none() {
            let channel = &self.port.channel;
            error = error.hint(format!("#{channel} goes on here, and catches up later"));
        }
        self.disk.home().report(&error);
        self.port.contact.send_replace(Contact::Lost(error.message));
    }

    fn open_session(&self) -> Result<LinkSession<'_>> {
        self.port.mark_shared(&self.disk)?;
        let losses = self.broker.losses.subscribe();
        Ok(LinkSession {
            link: self,
            stream: self.block_on(LinkPhase::Stopping, self.broker.stream())?,
            losses,
            progress: self.port.files.read(Port::PROGRESS)?.unwrap_or_default(),
            unsaved_since: None,
            batches_received: 0,
            own_batches: BTreeSet::new(),
            replacements: Replacements::default(),
            roster_sent_position: NO_POSITION,
            revisions_sent: Vec::new(),
            unerased: Vec::new(),
            erasure_due: Instant::now(),
            seeded: HashSet::new(),
            stale_seeds: HashSet::new(),
            files_sent: HashMap::new(),
            remote_questions: VecDeque::new(),
            own_questions: BTreeSet::new(),
            board_due: Instant::now(),
        })
    }
}

impl LinkSession<'_> {
    fn run_and_save(mut self) -> Result<()> {
        let outcome = self.run();
        if self.unsaved_since.is_none() {
            return outcome;
        }
        let saved = self.save();
        outcome.and(saved)
    }

    /// Catches up to where the stream ends, and then sends and receives in turn.
    ///
    /// Returns `Ok` when the server stops, or the channel is no longer the one that it began with.
    fn run(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let subject = log_subject(&port.channel);
        let mut has_channel = disk.sharing_mark(&port.channel)?.has_channel();
        let stream_end = self.join(&subject)?;
        if !has_channel && stream_end == NO_POSITION {
            disk.home().report(&no_host_has(&port.channel));
        }

        let consumer = format!("{}_{}", port.host, port.channel);
        let feed = self.wait(
            self.stream
                .follow(consumer, subject, self.progress.position),
        )?;
        let mut feed = feed.ready_chunks(BATCHES_AT_ONCE);
        let mut phase = self.link.phase.clone();
        loop {
            port.position.send_replace(self.progress.position);
            // The phase is read before sending, so that a stopping link sends once more.
            let is_stopping = *phase.borrow_and_update() != LinkPhase::Running;
            if self.progress.position >= stream_end {
                if has_channel {
                    self.send()?;
                    self.follow_board();
                }
                port.contact.send_replace(Contact::InStep);
            } else {
                port.contact.send_replace(Contact::CatchingUp);
            }
            self.save_if_due()?;
            if is_stopping {
                return Ok(());
            }

            let batches = self.next_batches(&mut feed, &mut phase)?;
            self.close_expired_questions();
            // The progress may be that of another channel now, so a new session starts afresh.
            if self.is_channel_replaced(has_channel)? {
                return Ok(());
            }
            let Some(last) = batches.last() else { continue };

            // Another host has this channel. Its goal and rules come with the first roster patch.
            if !has_channel {
                disk.create_channel(&port.channel, &Line::default(), Routing::default())?;
                disk.set_shared(&port.channel, true)?;
                has_channel = true;
            }
            self.receive(&batches)?;
            self.wait(async { last.ack().await.map_err(|cause| failed(&*cause)) })?;
        }
    }

    /// Whether the channel has been deleted, created or replaced here since it was last seen.
    fn is_channel_replaced(&self, had_channel: bool) -> Result<bool> {
        let ChannelLink { disk, port, .. } = self.link;
        let expected_mark = if had_channel {
            SharingMark::Marked
        } else {
            SharingMark::NoChannel
        };
        Ok(disk.sharing_mark(&port.channel)? != expected_mark)
    }

    pub fn has_lost_connection(&self) -> bool {
        self.losses.has_changed().unwrap_or(true)
    }

    /// Waits for batches from the stream. Returns none if there may be other work to do.
    fn next_batches(
        &self,
        feed: &mut ReadyChunks<pull::Stream>,
        phase: &mut watch::Receiver<LinkPhase>,
    ) -> Result<Vec<Message>> {
        // Nothing signals that one of our questions has ended, so the link polls while one is open.
        let must_poll = self.unsaved_since.is_some() || !self.own_questions.is_empty();
        let batches = self.wait(async {
            tokio::select! {
                batches = feed.next() => {
                    batches.ok_or_else(|| cut_off("the broker has ended our consumer"))
                }
                () = self.link.port.nudge.notified() => Ok(Vec::new()),
                () = sleep(SAVE_INTERVAL), if must_poll => Ok(Vec::new()),
                () = sleep(BOARD_CHECK_INTERVAL) => Ok(Vec::new()),
                _ = phase.changed() => Ok(Vec::new()),
            }
        })?;
        batches
            .into_iter()
            .map(|batch| batch.map_err(failed))
            .collect()
    }

    /// Blocks until `work` is done. It gives up when the connection is lost, and does not wait for
    /// a timeout.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut losses = self.losses.clone();
        self.link.block_on(LinkPhase::Stopped, async {
            tokio::select! {
                _ = losses.changed() => Err(cut_off("the connection to the broker was lost")),
                done = work => done,
            }
        })
    }

    /// Remembers a batch that was sent or received, if it is the newest so far, and marks the
    /// progress as unsaved. A later session looks for that batch, to see if the broker has lost
    /// data.
    pub fn record_newest_batch(&mut self, position: u64, id: String) {
        let batch = (position, id);
        let newest = &mut self.progress.newest_batch;
        if newest.as_ref().is_none_or(|newest| batch > *newest) {
            *newest = Some(batch);
        }
        self.unsaved_since.get_or_insert_with(Instant::now);
    }

    pub fn save(&mut self) -> Result<()> {
        self.unsaved_since = None;
        let files = &self.link.port.files;
        files.write(Port::PROGRESS, self.progress.clone())
    }

    fn save_if_due(&mut self) -> Result<()> {
        match self.unsaved_since {
            Some(since) if since.elapsed() >= SAVE_INTERVAL => self.save(),
            _ => Ok(()),
        }
    }

    /// Brings the task board up to date, if that is due. A failure is only reported, so that
    /// messages keep flowing.
    pub fn follow_board(&mut self) {
        if Instant::now() < self.board_due {
            return;
        }
        self.board_due = Instant::now() + BOARD_CHECK_INTERVAL;

        let ChannelLink {
            disk, port, server, ..
        } = self.link;
        let board = SharedBoard {
            disk,
            port,
            stream: &self.stream,
        };
        if let Some((_, has_changed)) = disk.home().or_report(board.catch_up())
            && has_changed
        {
            server.changed(Conversation::root(&port.channel));
        }
    }
}
