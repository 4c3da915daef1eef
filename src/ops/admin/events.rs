//! The engine's recent history.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::store::EngineFiles;

const RECENT_SECONDS: i64 = 3600;

pub enum ListEvents {
    /// All that the event ring holds, oldest first.
    All,
    /// Waits until there are events after this one, and returns those.
    After(Option<EngineEvent>),
}

impl Operation for ListEvents {
    type Reply = Vec<EngineEvent>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let files = EngineFiles::new(cx.home.clone());
        match self {
            Self::All => files.events(),
            Self::After(seen) => files.wait_for_events(seen.as_ref()),
        }
    }
}

/// What a server has found wrong in the last hour. A detached server has no terminal to print that
/// on, so it logs each problem as an event.
pub struct RecentProblems;

impl Operation for RecentProblems {
    type Reply = BTreeSet<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let is_recent_problem = |event: &EngineEvent| {
            event.kind == EventKind::Problem
                && Timestamp::now().duration_since(event.at).as_secs() < RECENT_SECONDS
        };
        let events = EngineFiles::new(cx.home.clone()).events()?;
        Ok(events
            .into_iter()
            .filter(is_recent_problem)
            .filter_map(|event| event.reason)
            .collect())
    }
}
