//! Passes a server's streamed reply on to a sink.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::remote::Remote;
use crate::Result;
use crate::ops::{CallFailure, Sink};
use crate::protocol::api::queries::{Frame, Preface};
use crate::protocol::{Conversation, Entry, MessageId};

impl Remote {
    /// Sends a request, and passes its reply to `sink` as it comes.
    pub fn relay(
        &self,
        route: &str,
        request: &impl serde::Serialize,
        sink: &mut dyn Sink,
    ) -> Result<(), CallFailure> {
        self.for_each_frame(route, request, |frame| {
            match frame {
                Frame::Preface(preface) => sink.preface(preface)?,
                Frame::Message(entry) => sink.show(&entry)?,
                Frame::Flush(confirmation) => {
                    sink.flush()?;
                    // The server marks messages read only once we confirm that they are printed.
                    if let Some(confirmation) = confirmation {
                        self.confirm(&confirmation)?;
                    }
                }
                Frame::Done(()) => return Ok(ControlFlow::Break(())),
                Frame::Failed(failure) => return Err(CallFailure::Refused(failure.into())),
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}

/// The sink for a request that may be retried. It keeps a retry from repeating any output.
pub struct RetrySink<'a> {
    inner: &'a mut dyn Sink,
    /// Whether any part of a reply has been passed to `inner`.
    has_begun: bool,
    /// The messages that have been passed on. It is `None` for a request that cannot be resumed.
    shown: Option<HashSet<(Conversation, MessageId)>>,
}

impl<'a> RetrySink<'a> {
    /// For a request that can be resumed after its reply has begun.
    pub fn resumable(inner: &'a mut dyn Sink) -> Self {
        Self {
            shown: Some(HashSet::new()),
            ..Self::single_use(inner)
        }
    }

    /// For a request that cannot be resumed, and so is retried only until its reply begins. Its
    /// messages are not remembered, since there may be too many.
    pub fn single_use(inner: &'a mut dyn Sink) -> Self {
        Self {
            inner,
            has_begun: false,
            shown: None,
        }
    }

    /// Whether the request can be sent again without repeating any output.
    pub fn allows_retry(&self) -> bool {
        !self.has_begun || self.shown.is_some()
    }
}

impl Sink for RetrySink<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.has_begun = true;
        if let Some(shown) = &mut self.shown {
            let is_new = shown.insert((entry.conversation.clone(), entry.message.id.clone()));
            if !is_new {
                return Ok(());
            }
        }
        self.inner.show(entry)
    }

    fn flush(&mut self) -> Result<()> {
        self.has_begun = true;
        self.inner.flush()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        // A question's reply opens with the `Posted` preface, and so does the reply to each retry.
        // The user needs to see it only once.
        if self.has_begun && matches!(preface, Preface::Posted(_)) {
            return Ok(());
        }
        self.has_begun = true;
        self.inner.preface(preface)
    }
}
