//! New ids and secrets.

use crate::platform::clock;
use crate::protocol::{Body, Handle, Message, MessageId};
use crate::{Error, Result};

fn no_entropy(cause: getrandom::Error) -> Error {
    Error::failed(format!("the system gives no random numbers: {cause}"))
}

pub fn message_id() -> Result<MessageId> {
    Ok(MessageId::new(
        clock::local_time(),
        getrandom::u32().map_err(no_entropy)?,
    ))
}

/// A message written now, with a new id unless one is given.
pub fn message(id: Option<MessageId>, author: &Handle, body: &Body) -> Result<Message> {
    Ok(Message::new(
        id.map_or_else(message_id, Ok)?,
        author,
        clock::now(),
        body,
    ))
}

/// `words` times 64 random bits, in hex.
pub fn hex(words: usize) -> Result<String> {
    (0..words)
        .map(|_| Ok(format!("{:016x}", getrandom::u64().map_err(no_entropy)?)))
        .collect()
}

/// A random number that JSON and SQLite both hold exactly.
pub fn number() -> Result<u64> {
    Ok(getrandom::u64().map_err(no_entropy)? >> 11)
}
