use serde::Serialize;

use crate::Result;
use crate::cli::args::{ListLimit, SessionFilter};
use crate::cli::invocation::Invocation;
use crate::cli::output::{cell, channel_cell, local_time};
use crate::ops::ListQueues;
use crate::protocol::SessionName;
use crate::protocol::session::queue::Pending;

/// List the queued items; needs no server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionFilter,

    #[command(flatten)]
    limit: ListLimit,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueRow<'a> {
    session_id: &'a SessionName,
    #[serde(flatten)]
    item: &'a Pending,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let mut statuses = cx.call(ListQueues)?;
        statuses.retain(|status| self.session.matches(&status.session_id));
        if statuses.is_empty()
            && let Some(name) = &self.session.name
        {
            return Err(SessionFilter::unknown(&cx.client()?, name));
        }

        let mut rows = Vec::new();
        for status in &statuses {
            let session_id = &status.session_id;
            rows.extend(
                status
                    .items
                    .iter()
                    .map(|item| QueueRow { session_id, item }),
            );
        }
        if rows.is_empty() {
            cx.out.hint_if_terminal("nothing is waiting");
        }
        let headings = [
            "SESSION",
            "SEQ",
            "STATE",
            "QUEUED AT",
            "KIND",
            "CHANNEL",
            "MESSAGE",
            "REASON",
        ];
        cx.out.list(&self.limit.first(rows), headings, cells)
    }
}

fn cells(row: &QueueRow<'_>) -> [String; 8] {
    let record = &row.item.record;
    [
        row.session_id.to_string(),
        record.seq.to_string(),
        row.item.state.to_string(),
        local_time(record.queued_at),
        record.item.kind().into(),
        channel_cell(record.item.channel()),
        cell(record.item.message_id()),
        cell(row.item.reason.as_ref()),
    ]
}
