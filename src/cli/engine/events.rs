use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::output::{cell, local_time};
use crate::protocol::SessionName;
use crate::store::EngineFiles;

/// Show what has lately been queued, delivered, held and dropped; needs no server
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this session's
    #[arg(add = ArgValueCandidates::new(complete::sessions))]
    session: Option<SessionName>,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let mut events = EngineFiles::new(cx.home()?).events()?;
        if let Some(name) = &self.session {
            events.retain(|event| event.session_id.as_ref().is_some_and(|id| name.resembles(id)));
        }
        let newest = &events[events.len().saturating_sub(self.last.unwrap_or(usize::MAX))..];
        cx.out.list(
            newest,
            ["TIME", "SESSION", "EVENT", "SEQ", "CHANNEL", "MESSAGE", "REASON"],
            |e| {
                [
                    local_time(e.at),
                    cell(e.session_id.as_ref()),
                    e.kind.to_string(),
                    cell(e.seq),
                    cell(e.channel.as_ref().map(|channel| format!("#{channel}"))),
                    cell(e.message_id.as_ref()),
                    cell(e.reason.as_ref()),
                ]
            },
        )
    }
}
