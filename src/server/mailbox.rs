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
    Closed(Closing),
    /// Ends the job or command that is running for the session.
    Cancel(SessionName),
    /// An announced message has been written, or has failed to be.
    Hastened(Urgent),
    DropChannel(ChannelName),
    /// The links to other hosts have started.
    Linked(Links),
    NudgeAll,
    Rebuild,
    Status(Detail, oneshot::Sender<Result<Vec<QueueStatus>>>),
    Stop(Duration),
}

/// Talks to the dispatcher. Mail takes effect in the order in which it was sent.
#[derive(Clone)]
pub struct Mailbox {
    sender: Sender<Mail>,
    /// Urgent messages that are being written. Intake may read one before mail about it arrives.
    announced: Arc<Mutex<Vec<Urgent>>>,
}

/// A message that interrupts its recipients.
pub(super) type Urgent = (Conversation, MessageId);

impl Mailbox {
    /// Returns a mailbox, and the end from which the dispatcher reads it.
    pub(super) fn open() -> (Self, Receiver<Mail>) {
        let (sender, receiver) = mpsc::channel();
        let mailbox = Self {
            sender,
            announced: Arc::default(),
        };
        (mailbox, receiver)
    }

    /// Runs `post`, and puts its message before all other work of its recipients.
    pub fn hasten(&self, urgent: Urgent, post: impl FnOnce() -> Result<Posted>) -> Result<Posted> {
        locked(&self.announced).push(urgent.clone());
        let posted = post();
        self.changed(Change::Conversation(urgent.0.clone()));
        self.send(Mail::Hastened(urgent));
        posted
    }

    pub(super) fn announced(&self) -> Vec<Urgent> {
        locked(&self.announced).clone()
    }

    pub(super) fn forget(&self, done: &[Urgent]) {
        locked(&self.announced).retain(|urgent| !done.contains(urgent));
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
