use clap_complete::ArgValueCandidates;

use crate::cli::args::{Paging, Speaker, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::cli::printer::Printer;
use crate::ops::{CatchUp, Reading, Selection};

use crate::ops::moment;
use crate::protocol::api::queries::After;
use crate::protocol::{ChannelName, Line, MessageId};
use crate::{Error, Result};

/// Print a channel's messages, or a thread's replies
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel, as ops or #ops
    #[arg(required_unless_present = "all", add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// Read the thread under this message
    parent: Option<MessageId>,

    /// Only this message, which may be a reply
    #[arg(long, value_name = "ID", conflicts_with_all = ["last", "since", "unread", "follow"])]
    message: Option<MessageId>,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<u64>,

    /// Only messages after a message id, a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "ID|TIME", value_parser = since)]
    since: Option<After>,

    /// Print unread messages from others, threads included, then mark them read
    #[arg(long, conflicts_with_all = ["last", "since"])]
    unread: bool,

    /// With --unread, mark nothing as read
    #[arg(long, requires = "unread")]
    peek: bool,

    #[command(flatten)]
    speaker: Speaker,

    /// With no channel, read every channel, by --unread or --since. With one, print all unread
    /// messages even inside an agent, which otherwise gets one page at a time
    #[arg(long)]
    all: bool,

    /// Only messages that match this saved view
    #[arg(long, value_name = "NAME", conflicts_with_all = ["message", "last", "unread"], value_parser = text::<Line>)]
    view: Option<Line>,

    /// Keep printing messages and replies as they arrive
    #[arg(long, short)]
    follow: bool,
}

fn since(text: &str) -> Result<After> {
    if text.starts_with("msg-") {
        text.parse().map(After::Message)
    } else {
        moment(text).map(After::Moment)
    }
}

fn catch_up(selection: Selection) -> Result<CatchUp> {
    let Selection {
        since,
        unread,
        peek,
        paged,
        follow,
        last,
        view,
        ..
    } = selection;
    let is_plain = !follow && last.is_none() && view.is_none();
    match since {
        Some(After::Moment(moment)) if is_plain => Ok(CatchUp {
            since: Some(moment),
            paged,
            peek,
        }),
        None if unread && is_plain => Ok(CatchUp {
            since: None,
            paged,
            peek,
        }),
        _ => Err(
            Error::usage("with no channel, --all takes either --unread or --since TIME")
                .hint("desk channels read --all --since 2h"),
        ),
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Self {
            channel,
            parent: thread,
            message,
            last,
            since,
            unread,
            peek,
            speaker,
            all,
            view,
            follow,
        } = self;
        let client = cx.client_as(speaker)?;
        let for_a_person = cx.out.mode == Mode::Terminal;
        let mut printer = Printer::new(&mut cx.out, thread.clone().into());
        printer.names_threads = message.is_none();
        let paged = unread && Paging::is_wanted() && !(all && channel.is_some());
        let selection = Selection {
            message,
            last,
            since,
            unread,
            peek,
            view,
            follow,
            for_a_person,
            paged,
        };
        if let Some(channel) = channel {
            client.stream(
                Reading {
                    channel,
                    thread,
                    selection,
                },
                &mut printer,
            )?;
        } else {
            printer.names_channels = true;
            client.stream(catch_up(selection)?, &mut printer)?;
        }
        if printer.shown == 0 {
            cx.out.hint_if_terminal(if unread {
                "nothing is unread"
            } else {
                "there are no messages"
            });
        }
        Ok(())
    }
}
