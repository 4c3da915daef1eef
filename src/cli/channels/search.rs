use clap_complete::ArgValueCandidates;
use jiff::civil::DateTime;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::transcript::Transcript;
use crate::ops::reading::Sink;
use crate::ops::search::{self, Criteria, Pattern};
use crate::protocol::{ChannelName, FileName, Handle};
use crate::store::Store;

/// Find messages and replies in every channel, newest first
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The text to find, whatever its case; "" finds all
    #[arg(value_parser = text::<String>)]
    query: String,

    /// Only in this channel; may be repeated
    #[arg(long, add = ArgValueCandidates::new(complete::channels))]
    channel: Vec<ChannelName>,

    /// Only by this author
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    author: Option<Handle>,

    /// Only those that mention this member
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    mentions: Option<Handle>,

    /// Only those that have replies
    #[arg(long)]
    has_thread: bool,

    /// Only from a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "TIME", value_parser = super::read::moment)]
    since: Option<DateTime>,

    /// The query is a regular expression
    #[arg(long)]
    regex: bool,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let Self { query, mut channel, author, mentions, has_thread, since, regex, last } = self;
        let (disk, pattern) =
            (cx.disk()?, if regex { Pattern::regex(&query)? } else { Pattern::literal(&query)? });
        let criteria = Criteria { text: Some(pattern), author, mentions, has_thread, since };
        channel.sort();
        channel.dedup();
        let channels = if channel.is_empty() { disk.channels()? } else { channel };
        let mut transcript = Transcript::new(&mut cx.out, FileName::Root);
        transcript.names_channels = true;
        transcript.highlight = criteria.text.as_ref().map(|text| text.regex.clone());
        let hits = search::search(&disk, &channels, &criteria)?;
        hits.take(last.unwrap_or(usize::MAX)).try_for_each(|hit| transcript.show(&hit))?;
        if transcript.shown == 0 {
            cx.out.hint_if_terminal("nothing matches");
        }
        Ok(())
    }
}
