use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::cli::args::{InChannel, Speaker, text};
use crate::cli::context::Context;
use crate::cli::output::Mode;
use crate::cli::transcript::Transcript;
use crate::ops::reading::{self, Selection, Sink};
use crate::ops::search::Criteria;
use crate::ops::{identity, lookup, marks};
use crate::protocol::{Conversation, Entry, FileName, Line, MessageId, time};
use crate::store::mint::local;
use crate::store::{Filter, Since, Store};
use crate::{Error, Result};

/// Print a channel's messages, or a thread's replies
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// Read the thread under this message
    parent: Option<MessageId>,

    /// Only this message, which may be a reply
    #[arg(long, value_name = "ID", conflicts_with_all = ["last", "since", "unread", "follow"])]
    message: Option<MessageId>,

    /// Only the newest N
    #[arg(long, value_name = "N")]
    last: Option<u64>,

    /// Only what follows a message, a time (2026-12-31 14:00), or a while ago (5m)
    #[arg(long, value_name = "ID|TIME", value_parser = since)]
    since: Option<Since>,

    /// What others have written that you have not read, threads included; then mark it read
    #[arg(long, conflicts_with_all = ["last", "since"])]
    unread: bool,

    #[command(flatten)]
    speaker: Speaker,

    /// Only what passes this saved view
    #[arg(long, value_name = "NAME", conflicts_with_all = ["message", "last", "unread"], value_parser = text::<Line>)]
    view: Option<Line>,

    /// Go on printing messages and replies as they land
    #[arg(long, short)]
    follow: bool,
}

fn since(text: &str) -> Result<Since> {
    if text.starts_with("msg-") {
        text.parse().map(Since::Id)
    } else {
        moment(text).map(Since::Time)
    }
}

pub fn moment(text: &str) -> Result<DateTime> {
    let ago = || {
        Timestamp::from_second(Timestamp::now().as_second())
            .ok()?
            .checked_sub(time::parse_duration(text).ok()?)
            .ok()
    };
    let at = text
        .parse()
        .ok()
        .map(local)
        .or_else(|| text.parse::<DateTime>().ok())
        .or_else(|| ago().map(local));
    at.ok_or_else(|| {
        Error::usage("give a time such as \"2026-12-31 14:00\", or a duration such as 5m")
    })
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, channel) = (cx.disk()?, &self.channel.name);
        let conversation = Conversation::new(channel, self.parent);
        if let Some(id) = &self.message {
            let entry = lookup::message(&disk, &conversation, id)?;
            return Transcript::new(&mut cx.out, entry.conversation.file.clone()).show(&entry);
        }
        let filter = Filter { since: self.since, last: self.last };
        let is_whole = !self.unread && self.view.is_none() && filter == Filter::default();
        let on_terminal = cx.out.mode == Mode::Terminal;
        let mut transcript = Transcript::new(&mut cx.out, conversation.file.clone());
        if let Some(name) = &self.view {
            let me =
                identity::resolve(&disk.channel(channel)?, &self.speaker.identity(disk.home())?)?
                    .handle
                    .clone();
            transcript.only = Criteria::of_view(&marks::view(disk.home(), name)?.filter, me)?;
        }
        if on_terminal {
            transcript.reactions = disk.home().or_report(disk.home().marks()).unwrap_or_default();
        }
        match &conversation.file {
            FileName::Root if is_whole => transcript.heading(&disk.channel(channel)?)?,
            FileName::Thread(parent) if is_whole && on_terminal => {
                if let Some(parent) = disk.message(&Conversation::root(channel), parent)? {
                    transcript.show(&Entry { replies: 0, ..parent })?;
                }
            }
            _ => {}
        }
        let selection = match self.unread {
            true => Selection::Unread(self.speaker.identity(disk.home())?),
            false => Selection::Matching(filter),
        };
        reading::read(&disk, &conversation, &selection, self.follow, &mut transcript)?;
        if transcript.shown == 0 {
            cx.out.hint_if_terminal(if self.unread {
                "nothing is unread"
            } else {
                "there are no messages"
            });
        }
        Ok(())
    }
}
