use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::ops::{Search, moment};
use crate::protocol::api::queries::Moment;
use crate::protocol::{ChannelName, FileName, Handle};

/// Find messages and replies in every channel, newest first
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The text to find, ignoring case; "" matches every message
    #[arg(value_parser = text::<String>)]
    query: String,

    /// Only in this channel; may be repeated
    #[arg(long, add = ArgValueCandidates::new(complete::channels))]
    channel: Vec<ChannelName>,

    /// Only by this author
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    author: Option<Handle>,

    /// Only messages that mention this member
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    mentions: Option<Handle>,

    /// Only messages that have replies
    #[arg(long)]
    has_thread: bool,

    /// Only messages since a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Moment>,

    /// Only messages before a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Moment>,

    /// Treat the query as a regular expression
    #[arg(long)]
    regex: bool,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let search = Search {
            query: self.query,
            regex: self.regex,
            channels: self.channel,
            author: self.author,
            mentions: self.mentions,
            has_thread: self.has_thread,
            since: self.since,
            until: self.until,
            last: self.last,
        };
        let client = cx.client()?;
        let pattern = search.pattern()?;

        let mut printer = Printer::new(&mut cx.out, FileName::Root);
        printer.shows_channels = true;
        printer.highlight = Some(pattern.regex.clone());
        client.stream(search, &mut printer)?;
        if printer.shown == 0 {
            cx.out.hint_if_terminal("nothing matches");
        }
        Ok(())
    }
}
