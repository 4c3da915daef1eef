//! Keeps one channel in step with the stream: catches up, and then sends and receives in turn.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::jetstream::Message;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;

use super::boards::SharedBoard;
use super::broker::{self, Broker, JetStream, PARCELS_AT_ONCE, failed};
use super::roster::{Here, Patch};
use crate::error::Kind;
use crate::fleet::bridge::{Contact, Port};
use crate::fleet::host::{FleetHost, cut_off};
use crate::protocol::{Conversation, MessageId, Place};
use crate::store::fleet::config::no_host_has;
use crate::store::{Disk, FleetFiles, OpenQuestion};
use crate::{Error, Result};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The pause after a failure that is not the broker's, such as a full disk.
const TROUBLE_PAUSE: Duration = Duration::from_secs(2);
/// A host that is killed just after an event has sent no note of it.
const BOARD_CHECK: Duration = Duration::from_secs(10);

/// Applying a batch twice does no harm, so progress is saved only this often.
const SAVE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkPhase {
    Running,
    Stopping,
    Stopped,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkProgress {
    /// The last batch that has been applied.
    pub position: u64,
    /// The position and id of the last batch that we sent or saw. If that batch is gone, the broker
    /// has lost data.
    pub witness: Option<(u64, String)>,
    /// By the broker's clock, in nanoseconds: when the last batch that we applied was stored.
    pub seen_until: i64,
    /// The value of `seen_until` when the broker last lost data. What the broker still has from
    /// before then is older than our files.
    pub outdated_until: i64,
    /// The last edits and deletes, newest first, with their batches' places and ids.
    pub revised: VecDeque<(Place, u64, String)>,
    /// What the stream held when we joined.
    pub history_until: Option<u64>,
    /// Whether our own history has been published to the stream.
    pub is_seeded: bool,
    pub roster: Patch,
}

pub struct ChannelLink {
    pub disk: Disk,
    pub port: Arc<Port>,
    pub broker: Arc<Broker>,
    pub site: Arc<dyn FleetHost>,
    pub phase: watch::Receiver<LinkPhase>,
    pub runtime: Handle,
}

/// A link, from one contact with the broker until that is lost.
pub struct LinkSession<'a> {
    pub link: &'a ChannelLink,
    pub stream: JetStream,
    losses: watch::Receiver<u64>,
    pub progress: LinkProgress,
    /// Since when progress has not been saved.
    pub unsaved: Option<Instant>,
    /// Our own batches that we have not yet received back from the stream.
    pub own: BTreeSet<u64>,
    /// The positions in `own` of the last roster change and, below, of the edits and deletes.
    pub roster_sent: u64,
    pub revisions_sent: Vec<(String, u64)>,
    /// The name that each sent file has among the hosts.
    pub files_sent: HashMap<String, Option<String>>,
    /// Other hosts' questions, so that our notices say where to answer.
    pub questions: VecDeque<(Instant, MessageId, OpenQuestion)>,
    /// When the task board is next compared with the stream. Each of its events has a note, so
    /// a note from another host makes that due at once.
    pub board_due: Instant,
    /// Our own open questions, as the other hosts know them.
    pub asked: BTreeSet<MessageId>,
}

fn stopped() -> Error {
    Error::new(Kind::ClosedPipe, "the server is stopping")
}

impl ChannelLink {
    /// Gives up when the phase reaches `limit`.
    fn until<T>(&self, limit: LinkPhase, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut phase = self.phase.clone();
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = phase.wait_for(|phase| *phase >= limit) => Err(stopped()),
                done = work => done,
            }
        })
    }

    pub fn here(&self) -> Here<'_> {
        Here {
            disk: &self.disk,
            host: &self.port.host,
        }
    }

    pub fn run(self) {
        let _entered = self.runtime.enter();
        while *self.phase.borrow() == LinkPhase::Running {
            let Err(error) = self.open().and_then(LinkSession::run_and_save) else {
                continue;
            };
            let pause = match error.kind {
                Kind::ClosedPipe => return,
                Kind::NoServer => RETRY_PAUSE,
                _ => TROUBLE_PAUSE,
            };
            let goes_on = format!("#{} goes on here, and catches up later", self.port.channel);
            self.disk.home().report(&Error {
                hint: error.hint.clone().or(Some(goes_on)),
                ..error.clone()
            });
            self.port.contact.send_replace(Contact::Lost(error.message));
            let _ = self.until(LinkPhase::Stopping, async {
                sleep(pause).await;
                Ok(())
            });
        }
    }

    fn open(&self) -> Result<LinkSession<'_>> {
        self.port.adopt(&self.disk)?;
        let losses = self.broker.losses.subscribe();
        let (own, revisions_sent, files_sent, questions, asked) = Default::default();
        Ok(LinkSession {
            link: self,
            stream: self.until(LinkPhase::Stopping, self.broker.stream())?,
            losses,
            progress: self.port.files.read(Port::PROGRESS)?.unwrap_or_default(),
            unsaved: None,
            own,
            roster_sent: 0,
            revisions_sent,
            files_sent,
            questions,
            asked,
            board_due: Instant::now(),
        })
    }
}

impl LinkSession<'_> {
    /// Gives up when the connection is lost, and does not wait for a timeout.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut losses = self.losses.clone();
        self.link.until(LinkPhase::Stopped, async {
            tokio::select! {
                _ = losses.changed() => Err(cut_off("the connection to the broker was lost")),
                done = work => done,
            }
        })
    }

    pub fn witness(&mut self, place: u64, id: String) {
        self.progress.witness = self.progress.witness.take().max(Some((place, id)));
        self.unsaved.get_or_insert_with(Instant::now);
    }

    pub fn save(&mut self) -> Result<()> {
        self.unsaved = None;
        self.link
            .port
            .files
            .write(Port::PROGRESS, self.progress.clone())
    }

    /// The broker has lost data. Our files stand, and all that it may lack is sent again.
    fn start_over(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        disk.home().report(
            &Error::failed(format!("the broker has lost some of #{}", port.channel))
                .hint("this host sends it again"),
        );
        for (Place { file, id }, place, batch) in &self.progress.revised {
            if self.wait(self.stream.id_at(*place))?.as_ref() == Some(batch) {
                break;
            }
            disk.revise_again(&Conversation::new(&port.channel, file.clone()), id)?;
        }
        let seen_until = self.progress.seen_until;
        self.progress = LinkProgress {
            history_until: Some(0),
            seen_until,
            outdated_until: seen_until,
            ..LinkProgress::default()
        };
        Ok(())
    }

    /// Joins the channel's stream, and returns the position where the stream ends.
    fn join(&mut self, subject: &str) -> Result<u64> {
        let ChannelLink { disk, port, .. } = self.link;
        if port.files.read::<bool>(FleetFiles::HAS_LEFT)?.is_some() {
            if disk.has_sharing_mark(&port.channel)?.is_some() {
                Patch::default().apply(
                    self.link.here(),
                    &port.channel,
                    &self.progress.roster.of_other_hosts(&port.host),
                )?;
            }
            (self.progress.history_until, self.progress.is_seeded) = (None, false);
            self.save()
                .and_then(|()| port.files.remove(FleetFiles::HAS_LEFT))?;
        }
        if let Some((place, id)) = &self.progress.witness
            && self.wait(self.stream.id_at(*place))?.as_ref() != Some(id)
        {
            self.start_over()?;
        }
        let end = self
            .wait(self.stream.last(subject))?
            .map_or(0, |last| last.sequence);
        self.progress.history_until.get_or_insert(end);
        if !self.progress.is_seeded {
            self.save()?;
            self.seed()?;
            self.progress.is_seeded = true;
            self.save()?;
        }
        Ok(end)
    }

    /// Trouble with the board holds only the board.
    pub(super) fn follow_board(&mut self) {
        let ChannelLink {
            disk, port, site, ..
        } = self.link;
        if self.board_due <= Instant::now() {
            self.board_due = Instant::now() + BOARD_CHECK;
            let caught_up = SharedBoard {
                disk,
                port,
                stream: &self.stream,
            }
            .catch_up();
            if disk
                .home()
                .or_report(caught_up)
                .is_some_and(|(_, has_changed)| has_changed)
            {
                site.changed(Conversation::root(&port.channel));
            }
        }
    }

    fn run_and_save(mut self) -> Result<()> {
        let outcome = self.run();
        if self.unsaved.is_some() {
            outcome.and(self.save())
        } else {
            outcome
        }
    }

    /// Returns `Ok` when the server stops, or the channel is no longer the one that it began with.
    fn run(&mut self) -> Result<()> {
        let (ChannelLink { disk, port, .. }, subject) =
            (self.link, broker::log_subject(&self.link.port.channel));
        let (mut exists, end) = (
            disk.has_sharing_mark(&port.channel)?.is_some(),
            self.join(&subject)?,
        );
        if !exists && end == 0 {
            disk.home().report(&no_host_has(&port.channel));
        }
        let feed = self.stream.follow(
            format!("{}_{}", port.host, port.channel),
            subject,
            self.progress.position,
        );
        let (mut feed, mut count, mut phase) = (
            self.wait(feed)?.ready_chunks(PARCELS_AT_ONCE),
            0,
            self.link.phase.clone(),
        );
        loop {
            port.position.send_replace(self.progress.position);
            let (is_stopping, is_caught_up) = (
                *phase.borrow_and_update() > LinkPhase::Running,
                self.progress.position >= end,
            );
            if is_caught_up && exists {
                self.send()?;
                self.follow_board();
            }
            port.contact.send_replace(if is_caught_up {
                Contact::InStep
            } else {
                Contact::CatchingUp
            });
            if self
                .unsaved
                .is_some_and(|since| since.elapsed() >= SAVE_EVERY)
            {
                self.save()?;
            }
            if is_stopping {
                return Ok(());
            }
            let batches = self.wait(async {
                tokio::select! {
                    batches = feed.next() => batches.ok_or_else(|| cut_off("the broker has ended our consumer")),
                    () = port.nudge.notified() => Ok(Vec::new()),
                    () = sleep(SAVE_EVERY), if self.unsaved.is_some() || !self.asked.is_empty() => Ok(Vec::new()),
                    () = sleep(BOARD_CHECK) => Ok(Vec::new()),
                    _ = phase.changed() => Ok(Vec::new()),
                }
            })?;
            let batches = batches
                .into_iter()
                .collect::<Result<Vec<Message>, _>>()
                .map_err(failed)?;
            if disk.has_sharing_mark(&port.channel)? != exists.then_some(true) {
                return Ok(());
            }
            let Some(last) = batches.last() else { continue };
            if !std::mem::replace(&mut exists, true) {
                disk.create_channel(&port.channel, &Default::default(), Default::default())?;
                disk.set_shared(&port.channel, true)?;
            }
            self.receive(&batches, &mut count)?;
            self.wait(async { last.ack().await.map_err(|cause| failed(&*cause)) })?;
        }
    }
}
