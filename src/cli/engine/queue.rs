use serde::Serialize;

use crate::Result;
use crate::cli::args::AnySession;
use crate::cli::invocation::Invocation;
use crate::cli::output::{cell, local_time};
use crate::ops::ListQueues;
use crate::ops::session::find;
use crate::protocol::SessionName;
use crate::protocol::session::queue::Pending;

/// List the queued items; needs no server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: AnySession,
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
        statuses.retain(|status| self.session.admits(&status.session_id));
        if let Some(name) = self.session.name.as_ref().filter(|_| statuses.is_empty()) {
            return Err(find::unknown(name));
        }
        let rows = statuses.iter().flat_map(|s| {
            s.items.iter().map(|item| QueueRow {
                session_id: &s.session_id,
                item,
            })
        });
        let rows: Vec<QueueRow<'_>> = rows.collect();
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
        cx.out.list(
            &rows,
            headings,
            |QueueRow {
                 session_id,
                 item:
                     Pending {
                         record,
                         state,
                         reason,
                     },
             }| {
                [
                    session_id.to_string(),
                    record.seq.to_string(),
                    state.to_string(),
                    local_time(record.queued_at),
                    record.item.kind().into(),
                    cell(record.item.channel().map(|channel| format!("#{channel}"))),
                    cell(record.item.message_id()),
                    cell(reason.as_ref()),
                ]
            },
        )
    }
}
