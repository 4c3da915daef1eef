//! One attempt to deliver.

use jiff::Timestamp;
use tokio::time::timeout;

use super::compose::{Composed, PromptBuilder};
use crate::engine::SEND_TIMEOUT;
use crate::ports::Parts;
use crate::protocol::SessionName;
use crate::protocol::queue::{Outcome, Record};
use crate::protocol::text::shell_word;
use crate::runtime::blocking;
use crate::store::{Briefed, Home};

pub async fn deliver(
    home: Home,
    parts: Parts,
    session: SessionName,
    records: Vec<Record>,
) -> Outcome {
    let transport = parts.transport.clone();
    match timeout(SEND_TIMEOUT, transport.probe(&session)).await {
        Ok(Ok(())) => {}
        Ok(Err(obstacle)) => return obstacle.into(),
        Err(_) => {
            return Outcome::Offline(format!("no sign of it in {} s", SEND_TIMEOUT.as_secs()));
        }
    }
    let conversation = transport.conversation(&session).await;
    let composer = PromptBuilder::new(home.clone(), parts, session.clone(), conversation.clone());
    let composed = blocking(move || composer.compose(&records, Timestamp::now())).await;
    let Composed { delivery, briefed } = match composed {
        Ok(Some(composed)) => composed,
        Ok(None) => {
            return Outcome::Obsolete(
                "already read, deleted, or no longer for this session".into(),
            );
        }
        Err(error) => return Outcome::Failed(error.one_line()),
    };
    let patience = transport.patience(&session);
    let outcome = timeout(patience, transport.send(&delivery)).await.unwrap_or_else(|_| {
        let (seconds, name) = (patience.as_secs(), shell_word(session.as_str()));
        Outcome::Unknown(format!(
            "no answer in {seconds} s; to send it again: desk engine deliver {name}"
        ))
    });
    if outcome == Outcome::Delivered && !briefed.is_empty() {
        // A new conversation may get its name only with its first prompt.
        let conversation = transport.conversation(&session).await.or(conversation);
        let (saver, mut briefings) = (home.clone(), home.briefings(&session));
        for (channel, facts) in briefed {
            briefings
                .channels
                .insert(channel, Briefed { facts, conversation: conversation.clone() });
        }
        home.or_report(blocking(move || saver.save_briefings(&session, &briefings)).await);
    }
    outcome
}
