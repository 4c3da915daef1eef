use clap_complete::ArgValueCandidates;

use crate::cli::args::{ListLimit, Speaker, flag_if_typed, is_read_by_model, keeps_newest, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::cli::printer::Printer;
use crate::ops::{CatchUp, Reading, Selection, moment};
use crate::protocol::api::queries::After;
use crate::protocol::{ChannelName, Line, MessageId};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  desk read ops -n 20
  desk read ops --as nightly --unread --json | jq -r .body
  desk read ops --follow | grep -m1 deployed";

/// Print a channel's messages, or a thread's replies
///
/// With --json, each message is one line with channel, id, author, timestamp, body, thread (its
/// parent's id, or null) and replies.
#[derive(Debug, clap::Args)]
#[command(mut_arg("limit", keeps_newest), after_help = EXAMPLES)]
pub struct Args {
    /// The channel, as ops or #ops
    #[arg(required_unless_present = "all", add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// Read the thread under this message
    #[arg(value_name = "ID", long = flag_if_typed("thread"))]
    parent: Option<MessageId>,

    /// Only this message, which may be a reply
    #[arg(long, value_name = "ID", conflicts_with_all = ["limit", "since", "unread", "follow"])]
    message: Option<MessageId>,

    #[command(flatten)]
    limit: ListLimit,

    /// Only messages after a message id, a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "ID|TIME", value_parser = parse_since)]
    since: Option<After>,

    /// Print unread messages from others, threads included, then mark them read
    #[arg(long, conflicts_with_all = ["limit", "since"])]
    unread: bool,

    /// With --unread, mark nothing as read
    #[arg(long, requires = "unread")]
    peek: bool,

    #[command(flatten)]
    speaker: Speaker,

    /// With no channel, read every channel, by --unread or --since. With one, print all that is
    /// unread; when an agent runs this command, it otherwise prints one page
    #[arg(long)]
    all: bool,

    /// Only messages that match this saved view
    #[arg(long, value_name = "NAME", conflicts_with_all = ["message", "limit", "unread"], value_parser = text::<Line>)]
    view: Option<Line>,

    /// Keep printing messages and replies as they arrive
    #[arg(long, short)]
    follow: bool,
}

fn parse_since(text: &str) -> Result<After> {
    if text.starts_with("msg-") {
        text.parse().map(After::Message)
    } else {
        moment(text).map(After::Moment)
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        // With a channel, --all turns paging off. With none, it only selects every channel.
        let wants_all_pages = self.all && self.channel.is_some();
        let selection = Selection {
            message: self.message,
            last: self.limit.count.map(|count| count as u64),
            since: self.since,
            unread: self.unread,
            peek: self.peek,
            view: self.view,
            follow: self.follow,
            for_a_person: cx.out.mode == Mode::Terminal,
            paged: self.unread && !wants_all_pages && is_read_by_model(),
        };

        if self.follow {
            cx.out.exit_with_reader();
        }
        let mut printer = Printer::new(&mut cx.out, self.parent.clone().into());
        // A message that is asked for by its id is printed without saying which thread it is in.
        printer.shows_threads = selection.message.is_none();
        let is_thread = self.parent.is_some();
        if let Some(channel) = self.channel {
            let reading = Reading {
                channel,
                thread: self.parent,
                selection,
            };
            client.stream(reading, &mut printer)?;
        } else {
            printer.shows_channels = true;
            client.stream(read_every_channel(selection)?, &mut printer)?;
        }

        if printer.shown == 0 {
            let hint = if self.unread {
                "nothing is unread"
            } else if is_thread {
                "there are no replies; --message ID prints the message itself"
            } else {
                "there are no messages"
            };
            cx.out.hint_if_terminal(hint);
        }
        Ok(())
    }
}

/// Builds the operation for `--all` with no channel, which supports only some selections.
fn read_every_channel(selection: Selection) -> Result<CatchUp> {
    if selection.follow || selection.last.is_some() || selection.view.is_some() {
        return Err(needs_unread_or_time());
    }
    let since = match selection.since {
        Some(After::Moment(moment)) => Some(moment),
        None if selection.unread => None,
        _ => return Err(needs_unread_or_time()),
    };
    Ok(CatchUp {
        since,
        paged: selection.paged,
        peek: selection.peek,
    })
}

fn needs_unread_or_time() -> Error {
    Error::usage("with no channel, --all takes either --unread or --since TIME")
        .hint("desk channels read --all --since 2h")
}
