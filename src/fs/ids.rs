//! New ids and secrets.

use crate::platform::clock;
use crate::protocol::{Body, Handle, Message, MessageId};
use crate::{Error, Result};

fn no_entropy(cause: getrandom::Error) -> Error {
    Error::failed(format!("the system gives no random numbers: {cause}"))
}

pub fn message_id() -> Result<MessageId> {
    let time = clock::local_time();
    let random = getrandom::u32().map_err(no_entropy)?;
    Ok(MessageId::new(time, random))
}

/// Makes a message that is written now, with a new id unless one is given.
pub fn message(id: Option<MessageId>, author: &Handle, body: &Body) -> Result<Message> {
    let id = match id {
        Some(id) => id,
        None => message_id()?,
    };
    Ok(Message::new(id, author, clock::now(), body))
}

/// Returns `words` times 64 random bits, in hex.
pub fn hex(words: usize) -> Result<String> {
    let mut text = String::new();
    for _ in 0..words {
        let word = getrandom::u64().map_err(no_entropy)?;
        text += &format!("{word:016x}");
    }
    Ok(text)
}

/// Returns a random number of 53 bits, which JSON and SQLite both hold exactly.
pub fn number() -> Result<u64> {
    let excess_bits = u64::BITS - f64::MANTISSA_DIGITS;
    Ok(getrandom::u64().map_err(no_entropy)? >> excess_bits)
}
