//! How other threads reach the dispatcher.

use std::sync::mpsc::Sender;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::{Closing, Site};
use crate::protocol::queue::{Job, Status};
use crate::protocol::{Conversation, MessageId, SessionName};
use crate::routing::ledger::Place;
use crate::store::Change;
use crate::{Error, Result};

pub(super) enum Mail {
    Changed(Change),
    Input(SessionName, Input),
    Report(JobReport),
    Closed(Closing),
    NudgeAll,
    Rebuild,
    Status(oneshot::Sender<Result<Vec<Status>>>),
    Stop(Duration),
}

/// Talks to the dispatcher. Commands take effect in the order given.
#[derive(Clone)]
pub struct Mailbox(pub(super) Sender<Mail>);

impl Mailbox {
    pub(super) fn send(&self, command: Mail) {
        // A dispatcher that has stopped leaves everything on disk for the next one.
        let _ = self.0.send(command);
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

    pub async fn status(&self) -> Result<Vec<Status>> {
        let (reply, answer) = oneshot::channel();
        self.send(Mail::Status(reply));
        answer.await.map_err(|_| Error::new(Kind::NoServer, "the server is stopping"))?
    }
}

impl Site for Mailbox {
    fn changed(&self, conversation: Conversation) {
        self.changed(Change::Conversation(conversation));
    }

    fn closed(&self, closing: Closing) {
        self.send(Mail::Closed(closing));
    }

    fn statuses(&self) -> Result<Vec<Status>> {
        tokio::runtime::Handle::current().block_on(self.status())
    }
}

/// How a job went, for the channel's ledger.
#[derive(Clone, Debug)]
pub struct JobReport {
    pub job: Job,
    pub failure: Option<Kind>,
    pub tokens: u64,
    /// The notes that tell of permissions which the agent was denied.
    pub notes: Vec<MessageId>,
    /// The post that is its answer, if the agent made that itself.
    pub own_answer: Option<Place>,
}
