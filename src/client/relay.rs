//! Passes a server's streamed reply on to a sink.

use std::collections::HashSet;

use super::remote::Remote;
use crate::Result;
use crate::ops::{CallFailure, Sink};
use crate::protocol::api::queries::{Frame, Preface};
use crate::protocol::{Conversation, Entry, MessageId};

impl Remote {
    /// Shows a reply as it comes.
    pub fn relay(
        &self,
        route: &str,
        request: &impl serde::Serialize,
        sink: &mut dyn Sink,
    ) -> Result<(), CallFailure> {
        self.frames(route, request, |frame| {
            match frame {
                Frame::Preface(preface) => sink.preface(preface)?,
                Frame::Message(entry) => sink.show(&entry)?,
                Frame::Flush(confirmation) => {
                    sink.flush()?;
                    if let Some(confirmation) = confirmation {
                        self.confirm(&confirmation)?;
                    }
                }
                Frame::Done(()) => return Ok(true),
                Frame::Failed(failure) => return Err(CallFailure::Refused(failure.into())),
            }
            Ok(false)
        })
    }
}

/// Passes each message on once, however often a request is repeated.
pub struct Once<'a> {
    sink: &'a mut dyn Sink,
    pub has_begun: bool,
    /// The messages that have been passed on, or `None` if there may be too many to remember.
    shown: Option<HashSet<(Conversation, MessageId)>>,
}

impl<'a> Once<'a> {
    pub fn new(sink: &'a mut dyn Sink, remembers: bool) -> Self {
        Self {
            sink,
            has_begun: false,
            shown: remembers.then(HashSet::new),
        }
    }
}

impl Sink for Once<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.has_begun = true;
        let is_new = self.shown.as_mut().is_none_or(|shown| {
            shown.insert((entry.conversation.clone(), entry.message.id.clone()))
        });
        if is_new {
            self.sink.show(entry)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.has_begun = true;
        self.sink.flush()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        let is_repeat =
            std::mem::replace(&mut self.has_begun, true) && matches!(preface, Preface::Posted(_));
        if is_repeat {
            Ok(())
        } else {
            self.sink.preface(preface)
        }
    }
}
