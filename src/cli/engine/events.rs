use crate::Result;
use crate::cli::args::SessionFilter;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, Out, cell, channel_cell, local_time};
use crate::ops::ListEvents;
use crate::protocol::session::queue::EngineEvent;
use crate::protocol::text::inert_line;

/// Show what has lately been queued, delivered, held and dropped; needs no server
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionFilter,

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
        channel_cell(event.channel.as_ref()),
        cell(event.message_id.as_ref()),
        cell(event.reason.as_ref()),
    ]
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let mut events = cx.call(ListEvents::All)?;
        let mut newest = events.last().cloned();
        events.retain(|event| self.selects(event));
        if let Some(last) = self.last {
            events.drain(..events.len().saturating_sub(last));
        }
        self.print(&mut cx.out, &events)?;
        if !self.follow {
            return Ok(());
        }

        loop {
            cx.out.flush()?;
            // This call blocks until there is a new event.
            let mut events = cx.call(ListEvents::After(newest))?;
            newest = events.last().cloned();
            events.retain(|event| self.selects(event));
            self.print(&mut cx.out, &events)?;
        }
    }

    /// Whether the event is to be shown. An event of no session is shown only if none is named.
    fn selects(&self, event: &EngineEvent) -> bool {
        match &event.session_id {
            Some(session) => self.session.matches(session),
            None => self.session.name.is_none(),
        }
    }

    fn print(&self, out: &mut Out, events: &[EngineEvent]) -> Result<()> {
        // Followed events are not shown as a table, whose columns would change with each batch.
        if self.follow && out.mode == Mode::Terminal {
            for event in events {
                out.line(inert_line(&cells(event).join("  ")))?;
            }
            return Ok(());
        }
        out.list(events, HEADINGS, cells)
    }
}
