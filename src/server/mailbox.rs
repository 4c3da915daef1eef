//! How other threads reach the dispatcher.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::Links;
use crate::fleet::{Closing, FleetHost};
use crate::ops::admin::queues::Detail;
use crate::protocol::api::wire::Posted;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{ChannelName, Conversation, MessageId, SessionName};
use crate::runtime::locked;
use crate::store::Change;
use crate::store::ledger::JobReport;
use crate::{Error, Result};

pub(super) enum Mail {
    Changed(Change),
    Input(SessionName, Input),
    Report(JobReport),
    /// Another host is done with a hand-off to one of its members.
    Closed(Closing),
    /// Ends the job or command that is running for the session.
    Cancel(SessionName),
    /// The posting of an urgent message has ended, whether or not it has succeeded.
    Hastened(Urgent),
    DropChannel(ChannelName),
    /// The links to other hosts have started.
    Linked(Links),
    NudgeAll,
    Rebuild,
    Status(Detail, oneshot::Sender<Result<Vec<QueueStatus>>>),
    /// Stops the dispatcher. The sends under way get this long to end.
    Stop(Duration),
}

/// Talks to the dispatcher. Mail takes effect in the order in which it was sent.
#[derive(Clone)]
pub struct Mailbox {
    sender: Sender<Mail>,
    /// The urgent messages that are being posted. Each is listed before it is written, since intake
    /// may read the message before any mail about it arrives.
    urgent_posts: Arc<Mutex<Vec<Urgent>>>,
}

/// A message that interrupts its recipients.
pub(super) type Urgent = (Conversation, MessageId);

impl Mailbox {
    /// Returns a mailbox, and the end from which the dispatcher reads it.
    pub(super) fn open() -> (Self, Receiver<Mail>) {
        let (sender, receiver) = mpsc::channel();
        let mailbox = Self {
            sender,
            urgent_posts: Arc::default(),
        };
        (mailbox, receiver)
    }

    /// Runs `post`, and puts its message before all other work of its recipients.
    pub fn hasten(&self, urgent: Urgent, post: impl FnOnce() -> Result<Posted>) -> Result<Posted> {
        locked(&self.urgent_posts).push(urgent.clone());
        let posted = post();
        self.changed(Change::Conversation(urgent.0.clone()));
        self.send(Mail::Hastened(urgent));
        posted
    }

    pub(super) fn urgent_posts(&self) -> Vec<Urgent> {
        locked(&self.urgent_posts).clone()
    }

    pub(super) fn forget_urgent(&self, done: &[Urgent]) {
        locked(&self.urgent_posts).retain(|urgent| !done.contains(urgent));
    }

    pub(super) fn send(&self, mail: Mail) {
        // A dispatcher that has stopped leaves everything on disk for the next one.
        let _ = self.sender.send(mail);
    }

    pub fn changed(&self, change: Change) {
        self.send(Mail::Changed(change));
    }

    pub fn input(&self, session: SessionName, input: Input) {
        self.send(Mail::Input(session, input));
    }

    pub fn report(&self, report: JobReport) {
        self.send(Mail::Report(report));
    }

    pub fn nudge_all(&self) {
        self.send(Mail::NudgeAll);
    }

    pub fn rebuild(&self) {
        self.send(Mail::Rebuild);
    }

    pub async fn status(&self, detail: Detail) -> Result<Vec<QueueStatus>> {
        let (reply, answer) = oneshot::channel();
        self.send(Mail::Status(detail, reply));
        answer
            .await
            .map_err(|_| Error::new(Kind::NoServer, "the server is stopping"))?
    }
}

impl FleetHost for Mailbox {
    fn changed(&self, conversation: Conversation) {
        self.changed(Change::Conversation(conversation));
    }

    fn closed(&self, closing: Closing) {
        self.send(Mail::Closed(closing));
    }

    fn statuses(&self) -> Result<Vec<QueueStatus>> {
        tokio::runtime::Handle::current().block_on(self.status(Detail::AllItems))
    }
}
