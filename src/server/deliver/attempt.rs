//! One attempt to deliver a prompt to a terminal or a command.
//!
//! The session is probed first, and the prompt is composed only once the session can take it. So
//! the prompt leaves out what was read or deleted while it waited.

use jiff::Timestamp;
use tokio::time::timeout;

use super::compose::{Composed, PromptBuilder};
use crate::Result;
use crate::engine::SEND_TIMEOUT;
use crate::fs::ids;
use crate::ports::Parts;
use crate::protocol::inbox::InboxKind;
use crate::protocol::session::queue::{Delivery, Outcome, Record};
use crate::protocol::text::shell_word;
use crate::protocol::{ChannelName, SessionName, Via};
use crate::runtime::blocking;
use crate::server::cancellation::Cancellation;
use crate::server::pending_sends::PendingSends;
use crate::store::ledger::{Alert, Ledger};
use crate::store::{Briefed, Home};

pub struct PromptSender {
    pub home: Home,
    pub parts: Parts,
    pub pending_sends: PendingSends,
    pub session: SessionName,
}

impl PromptSender {
    pub async fn deliver(self, records: Vec<Record>, mut cancellation: Cancellation) -> Outcome {
        let transport = &self.parts.transport;
        let session = &self.session;
        if self.should_interrupt(&records).await {
            // If interrupting is not safe, the probe says what the message waits for.
            let _ = timeout(SEND_TIMEOUT, transport.interrupt(session)).await;
        }
        match timeout(SEND_TIMEOUT, transport.probe(session)).await {
            Ok(Ok(())) => {}
            Ok(Err(obstacle)) => return obstacle.into(),
            Err(_) => {
                return Outcome::Offline(format!("no sign of it in {} s", SEND_TIMEOUT.as_secs()));
            }
        }

        let conversation = transport.conversation(session).await;
        let Composed {
            delivery,
            briefed,
            messages,
            mut unseen,
        } = match self.compose(records, conversation.clone()).await {
            Ok(Some(composed)) => composed,
            Ok(None) => {
                let why = "already read, deleted, or no longer for this session";
                return Outcome::Obsolete(why.into());
            }
            Err(error) => return Outcome::Failed(error.one_line()),
        };
        if cancellation.reason().is_some() {
            return Outcome::Busy("it was interrupted before this was sent".into());
        }

        self.pending_sends.add(session, messages);
        // A command finishes its task before its send is over.
        if let Some(unseen) = unseen.take_if(|_| self.is_command()) {
            unseen.mark_shown(&*self.parts.store);
        }
        let send_timeout = transport.send_timeout(session);
        let unanswered = |_| {
            let seconds = send_timeout.as_secs();
            let name = shell_word(session.as_str());
            Outcome::Unknown(format!(
                "no answer in {seconds} s; to send it again: desk engine deliver {name}"
            ))
        };
        let outcome = tokio::select! {
            sent = timeout(send_timeout, transport.send(&delivery)) => sent.unwrap_or_else(unanswered),
            () = self.command_is_cancelled(&mut cancellation) => self.interrupted(&delivery),
        };
        if outcome == Outcome::Delivered
            && let Some(unseen) = unseen
        {
            unseen.mark_shown(&*self.parts.store);
        }
        if outcome == Outcome::Delivered && !briefed.is_empty() {
            // A new conversation may get its name only with its first prompt.
            let conversation = transport.conversation(session).await.or(conversation);
            self.home
                .or_report(self.save_briefed(briefed, conversation).await);
        }
        outcome
    }

    /// An urgent message that has been read already is no reason to interrupt.
    async fn should_interrupt(&self, records: &[Record]) -> bool {
        records.iter().any(|record| record.urgent)
            && matches!(self.compose(records.to_vec(), None).await, Ok(Some(_)))
    }

    fn interrupted(&self, delivery: &Delivery) -> Outcome {
        // The board asks again for a task that was cut off. Nothing repeats any other prompt, so
        // the operator is told of it.
        if delivery.duty.is_none() {
            self.home.or_report(self.alert_interruption(delivery));
        }
        Outcome::Obsolete("its command was interrupted".into())
    }

    /// Tells the operator which messages a command was stopped at.
    fn alert_interruption(&self, delivery: &Delivery) -> Result<()> {
        let Delivery {
            session,
            headline,
            message,
            ..
        } = delivery;
        let id = message
            .as_ref()
            .map(|(_, id)| format!(", {id}"))
            .unwrap_or_default();
        let what = headline.trim_start_matches("desk: ");
        Ledger::open(&self.home)?.alert(&Alert {
            id: ids::message_id()?,
            kind: InboxKind::Failure,
            channel: message.as_ref().map(|(at, _)| at.channel.clone()),
            session: Some(session.clone()),
            text: format!(
                "The command of {session} was interrupted, and is not run again for {what}{id}"
            ),
        })
    }

    /// Completes on a cancellation only if the session is a command, whose send is its work. Cutting
    /// off a terminal's send could leave half a prompt.
    async fn command_is_cancelled(&self, cancellation: &mut Cancellation) {
        cancellation.asked().await;
        if !self.is_command() {
            std::future::pending::<()>().await;
        }
    }

    fn is_command(&self) -> bool {
        let session = self.home.session(&self.session).ok().flatten();
        session.is_some_and(|session| matches!(session.via, Via::Exec { .. }))
    }

    async fn compose(
        &self,
        records: Vec<Record>,
        conversation: Option<String>,
    ) -> Result<Option<Composed>> {
        let home = self.home.clone();
        let parts = self.parts.clone();
        let session = self.session.clone();
        let builder = PromptBuilder::new(home, parts, session, conversation);
        blocking(move || builder.compose(&records, Timestamp::now())).await
    }

    async fn save_briefed(
        &self,
        briefed: Vec<(ChannelName, u64)>,
        conversation: Option<String>,
    ) -> Result<()> {
        let home = self.home.clone();
        let session = self.session.clone();
        let mut briefings = home.briefings(&session);
        for (channel, facts) in briefed {
            briefings.channels.insert(
                channel,
                Briefed {
                    facts,
                    conversation: conversation.clone(),
                },
            );
        }
        blocking(move || home.save_briefings(&session, &briefings)).await
    }
}
