//! One attempt to deliver.

use jiff::Timestamp;
use tokio::time::timeout;

use super::{Parts, blocking, compose};
use crate::engine::SEND_TIMEOUT;
use crate::protocol::SessionName;
use crate::protocol::queue::{Outcome, Record};
use crate::protocol::text::shell_word;

pub async fn deliver(parts: Parts, session: SessionName, records: Vec<Record>) -> Outcome {
    let seconds = SEND_TIMEOUT.as_secs();
    let transport = parts.transport.clone();
    match timeout(SEND_TIMEOUT, transport.probe(&session)).await {
        Ok(Ok(())) => {}
        Ok(Err(obstacle)) => return obstacle.into(),
        Err(_) => return Outcome::Offline(format!("no sign of it in {seconds} s")),
    }
    let name = shell_word(session.as_str());
    match blocking(move || compose::compose(&parts, &session, &records, Timestamp::now())).await {
        Ok(Some(delivery)) => {
            timeout(SEND_TIMEOUT, transport.send(&delivery)).await.unwrap_or_else(|_| {
                Outcome::Unknown(format!(
                    "no answer in {seconds} s; to send it again: desk engine deliver {name}"
                ))
            })
        }
        Ok(None) => {
            Outcome::Obsolete("already read, deleted, or no longer for this session".into())
        }
        Err(error) => Outcome::Failed(error.one_line()),
    }
}
