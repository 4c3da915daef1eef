//! What an operation is, and what it needs in order to be sent to another machine.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::sink::Sink;
use crate::protocol::api::operations::OperationRow;
use crate::protocol::api::wire::Identity;
use crate::protocol::{ChannelName, MessageId};
use crate::{Error, Result};

/// One thing that a user can do. It also needs a row in [`crate::protocol::api::operations`].
pub trait Operation: Sized {
    type Reply;

    /// The channels that it names. A token, or an agent's tools, must reach each of them.
    fn channels(&self) -> Vec<&ChannelName> {
        Vec::new()
    }

    /// If these arguments make it an operation for the operator only, returns the start of the
    /// refusal, such as "turns cannot be interrupted".
    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// Only [`Context::call`] calls this, after it has checked the access rule.
    fn run(self, cx: &Context<'_>) -> Result<Self::Reply>;

    /// A request to another machine is repeated if its reply is lost. This makes that safe.
    fn make_repeatable(&mut self, _server: &impl Caller) -> Result<()> {
        Ok(())
    }

    /// Turns a failed request to another machine into a reply or an error.
    fn recover(self, failure: CallFailure) -> Result<Self::Reply> {
        Err(failure.into())
    }
}

/// An operation whose reply is a stream of messages.
pub trait Stream: Serialize + DeserializeOwned {
    /// See [`Operation::channels`].
    fn channels(&self) -> Vec<&ChannelName>;

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()>;

    /// See [`Operation::make_repeatable`].
    fn make_repeatable(&mut self, _server: &impl Caller) -> Result<()> {
        Ok(())
    }

    /// The request that carries on after a remote server has restarted. `None` if a second reply
    /// could repeat or skip messages.
    fn resumed(&self, _elapsed: Duration) -> Option<Self> {
        None
    }

    /// The error for a failed request to another machine.
    fn explain(&self, failure: CallFailure) -> Error {
        failure.into()
    }
}

/// The table of operations implements this. An operation with no row cannot be called.
pub trait Listed {
    const ROW: OperationRow;
}

/// The table implements this for each [`Operation`].
pub trait Callable: Operation + Listed {
    /// `None` unless the operation has a JSON route.
    const CODEC: Option<Codec<Self>>;
}

/// Writes an operation's request as JSON, and reads its reply.
pub struct Codec<O: Operation> {
    pub encode: fn(&O, &Identity) -> Result<Value>,
    pub decode: fn(Value) -> serde_json::Result<O::Reply>,
}

/// A client, as an operation sees it while it prepares its own request.
pub trait Caller {
    fn call<O: Callable>(&self, operation: O) -> Result<O::Reply>;

    /// Sends the server a file for a post that is about to follow. Returns its ticket.
    fn stage(&self, content: Vec<u8>) -> Result<String>;
}

/// How a request to another machine has failed. The cases differ in whether the server may have
/// carried it out.
#[derive(Debug)]
pub enum CallFailure {
    /// The server said no.
    Refused(Error),
    /// The server said no, but an earlier try may have been carried out.
    RefusedRepeat(Error),
    /// The request never left.
    Unreachable(Error),
    /// The request may have been carried out.
    Unanswered(Error),
    /// The connection broke after the reply had begun.
    Broken(Error),
}

impl From<CallFailure> for Error {
    fn from(failure: CallFailure) -> Self {
        let (CallFailure::Refused(error)
        | CallFailure::RefusedRepeat(error)
        | CallFailure::Unreachable(error)
        | CallFailure::Unanswered(error)
        | CallFailure::Broken(error)) = failure;
        error
    }
}

impl From<Error> for CallFailure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl CallFailure {
    /// The error for a failed post. If the post may have landed, the hint gives its id, so that the
    /// user can look before posting again.
    pub fn of_post(self, id: Option<&MessageId>) -> Error {
        match (self, id) {
            (Self::Unanswered(error), Some(id)) => {
                error.hint(format!("the post may have landed: look for {id}"))
            }
            (other, _) => other.into(),
        }
    }
}
