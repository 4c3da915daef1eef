use crate::Result;
use crate::cli::args::{ListLimit, SessionFilter, keeps_newest};
use crate::cli::invocation::Invocation;
use crate::cli::output::{self, Mode, Out, cell, channel_cell, local_time};
use crate::ops::{ListEvents, ListSessions};
use crate::protocol::session::queue::EngineEvent;
use crate::protocol::text::inert_line;

/// Show what has lately been queued, delivered, held and dropped; needs no server
#[derive(Debug, clap::Args)]
#[command(mut_arg("limit", keeps_newest))]
pub struct Args {
    #[command(flatten)]
    session: SessionFilter,

    #[command(flatten)]
    limit: ListLimit,

    /// Keep printing events as they happen
    #[arg(long, short)]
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
        if events.is_empty()
            && let Some(name) = &self.session.name
            && !self.names_a_session(cx)?
        {
            output::warning(&SessionFilter::unknown(&cx.client()?, name).one_line());
        }
        self.print(&mut cx.out, &self.limit.last(events))?;
        if !self.follow {
            return Ok(());
        }

        cx.out.exit_with_reader();
        loop {
            cx.out.flush()?;
            // This call blocks until there is a new event.
            let mut events = cx.call(ListEvents::After(newest))?;
            newest = events.last().cloned();
            events.retain(|event| self.selects(event));
            self.print(&mut cx.out, &events)?;
        }
    }

    fn names_a_session(&self, cx: &Invocation) -> Result<bool> {
        let sessions = cx.call(ListSessions)?;
        Ok(sessions
            .iter()
            .any(|session| self.session.matches(&session.name)))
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
