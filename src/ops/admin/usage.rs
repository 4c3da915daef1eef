//! What agents have spent, by agent, by channel and by task.

use jiff::Timestamp;
use serde::Serialize;

use crate::Result;
use crate::ops::context::Context;
use crate::ops::message::criteria;
use crate::ops::operation::Operation;
use crate::ops::session::probe;
use crate::protocol::agent::spending::Spent;
use crate::protocol::api::queries::Moment;
use crate::protocol::{Session, Via};

pub struct ListUsage {
    /// With none, all that has been recorded.
    pub since: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Spender {
    Agent,
    Channel,
    /// Its name is the channel and the id, as in `shop/t1`.
    Task,
}

/// Each expense counts once for its agent, and once more for its channel and its task if it has them.
#[derive(Clone, Debug, Serialize)]
pub struct UsageRow {
    pub by: Spender,
    pub name: String,
    #[serde(flatten)]
    pub spent: Spent,
}

/// What a session has spent that has no expense on record. Only a headless agent's turns all pass us.
pub fn unrecorded(session: &Session) -> Spent {
    if matches!(session.via, Via::Acp(_)) {
        Spent::NOTHING
    } else {
        Spent::default()
    }
}

impl Operation for ListUsage {
    type Reply = Vec<UsageRow>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let since = self.since.map_or(Timestamp::UNIX_EPOCH, criteria::instant);
        let sessions = cx.home.sessions()?;
        probe::survey(
            cx,
            &Vec::from_iter(sessions.iter().filter(|it| it.via.is_terminal())),
        );
        let ledger = cx.ledger()?;
        let mut agents = ledger.spent_by_session(since)?;
        for session in &sessions {
            agents
                .entry(session.name.clone())
                .or_insert_with(|| unrecorded(session));
        }
        let row = |by, name: String, spent| UsageRow { by, name, spent };
        let agents = agents
            .into_iter()
            .map(|(name, spent)| row(Spender::Agent, name.to_string(), spent));
        let channels = ledger.spent_by_channel(since)?.into_iter();
        let tasks = ledger.spent_by_task(since, None)?.into_iter();
        Ok(agents
            .chain(channels.map(|(name, spent)| row(Spender::Channel, name.to_string(), spent)))
            .chain(
                tasks.map(|(channel, id, spent)| {
                    row(Spender::Task, format!("{channel}/{id}"), spent)
                }),
            )
            .collect())
    }
}
