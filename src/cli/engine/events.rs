use crate::Result;
use crate::cli::args::AnySession;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, cell, local_time};
use crate::ops::ListEvents;
use crate::protocol::session::queue::EngineEvent;
use crate::protocol::text::inert_line;

/// Show what has lately been queued, delivered, held and dropped; needs no server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: AnySession,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<usize>,

    /// Keep printing events as they happen
    #[arg(long)]
    follow: bool,
}

const HEADINGS: [&str; 7] = [
    "TIME", "SESSION", "EVENT", "SEQ", "CHANNEL", "MESSAGE", "REASON",
];

fn cells(event: &EngineEvent) -> [String; 7] {
    [
        local_time(event.at),
        cell(event.session_id.as_ref()),
        event.kind.to_string(),
        cell(event.seq),
        cell(event.channel.as_ref().map(|channel| format!("#{channel}"))),
        cell(event.message_id.as_ref()),
        cell(event.reason.as_ref()),
    ]
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let mut events = cx.call(ListEvents::All)?;
        let mut last = self.last;
        loop {
            let newest = events.last().cloned();
            events.retain(|e| {
                e.session_id
                    .as_ref()
                    .map_or(self.session.name.is_none(), |id| self.session.admits(id))
            });
            let shown = &events[events
                .len()
                .saturating_sub(last.take().unwrap_or(usize::MAX))..];
            match cx.out.mode {
                // Followed events are not shown as a table, whose columns would change with each
                // batch.
                Mode::Terminal if self.follow => {
                    shown
                        .iter()
                        .try_for_each(|e| cx.out.line(inert_line(&cells(e).join("  "))))?;
                }
                _ => cx.out.list(shown, HEADINGS, cells)?,
            }
            if !self.follow {
                return Ok(());
            }
            cx.out.flush()?;
            events = cx.call(ListEvents::After(newest))?;
        }
    }
}
