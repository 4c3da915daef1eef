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

/// Each expense counts once for its agent, and once more for its channel and its task if it has
/// them.
#[derive(Clone, Debug, Serialize)]
pub struct UsageRow {
    pub by: Spender,
    pub name: String,
    #[serde(flatten)]
    pub spent: Spent,
}

/// What to show for a session with no expense on record. desk sees every turn of a headless agent,
/// so that has spent nothing. Of any other session it is not known.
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
        // Probing a terminal also records what it has spent since it was last probed, so the
        // figures below are up to date.
        let terminals: Vec<&Session> = sessions
            .iter()
            .filter(|session| session.via.is_terminal())
            .collect();
        probe::probe_and_meter_all(cx, &terminals);

        let ledger = cx.ledger()?;
        let mut agents = ledger.spent_by_session(since)?;
        for session in &sessions {
            agents
                .entry(session.name.clone())
                .or_insert_with(|| unrecorded(session));
        }

        let mut rows = Vec::new();
        let mut add = |by, name, spent| rows.push(UsageRow { by, name, spent });
        for (name, spent) in agents {
            add(Spender::Agent, name.to_string(), spent);
        }
        for (name, spent) in ledger.spent_by_channel(since)? {
            add(Spender::Channel, name.to_string(), spent);
        }
        for (channel, id, spent) in ledger.spent_by_task(since, None)? {
            add(Spender::Task, format!("{channel}/{id}"), spent);
        }
        Ok(rows)
    }
}
