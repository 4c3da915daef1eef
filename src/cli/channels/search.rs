use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{ListLimit, keeps_newest, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::{self, Mode};
use crate::cli::printer::Printer;
use crate::client::Client;
use crate::ops::{Search, moment};
use crate::protocol::api::queries::Moment;
use crate::protocol::{ChannelName, Entry, FileName, Handle};

const EXAMPLES: &str = "\
Examples:
  desk search \"build failed\" --channel ops --since 1d
  desk search -q deployed && echo \"it is out\"";

/// Find messages and replies in every channel, newest first
///
/// With --quiet it prints nothing, and exits 1 if nothing matches.
#[derive(Debug, clap::Args)]
#[command(mut_arg("limit", keeps_newest), after_help = EXAMPLES)]
pub struct Args {
    /// The text to find, ignoring case; words are joined by spaces. With none, every message matches
    #[arg(value_parser = text::<String>)]
    query: Vec<String>,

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

    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let search = Search {
            query: self.query.join(" "),
            regex: self.regex,
            channels: self.channel,
            author: self.author,
            mentions: self.mentions,
            has_thread: self.has_thread,
            since: self.since,
            until: self.until,
            last: self.limit.count,
        };
        let client = cx.client()?;
        if output::is_quiet() && cx.out.mode != Mode::Json {
            return require_hit(&client, search);
        }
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

fn require_hit(client: &Client, search: Search) -> Result<()> {
    let first_only = Search {
        last: Some(1),
        ..search
    };
    let mut hits: Vec<Entry> = Vec::new();
    client.stream(first_only, &mut hits)?;
    if hits.is_empty() {
        // As with grep -q, the exit code says it all.
        std::process::exit(1);
    }
    Ok(())
}
