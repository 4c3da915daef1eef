use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{ListLimit, flag_if_typed, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::{ListStars, SetStar, Starred};
use crate::protocol::api::wire::MessageRef;
use crate::protocol::text::excerpt;
use crate::protocol::{ChannelName, Line, MessageId};

/// How much of each starred message the list shows.
const EXCERPT_LENGTH: usize = 80;

/// Star a message; with no id, list the starred ones
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel, as ops or #ops
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// The message's id
    #[arg(long = flag_if_typed("message"))]
    id: Option<MessageId>,

    /// The message's thread; needed only if another message has the same id
    #[arg(long, value_name = "ID", requires = "id")]
    thread: Option<MessageId>,

    /// A note on why the message is worth keeping
    #[arg(long, requires = "id", value_parser = text::<Line>)]
    note: Option<Line>,

    /// A label for the star; when listing, show only stars with this label
    #[arg(long, value_parser = text::<Line>)]
    tag: Option<Line>,

    /// Remove the star
    #[arg(long, requires = "id")]
    remove: bool,

    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        if let (Some(channel), Some(id)) = (self.channel.clone(), self.id) {
            let target = MessageRef {
                channel,
                thread: self.thread,
                id: id.clone(),
            };
            let star = cx.call(SetStar {
                target,
                note: self.note,
                tag: self.tag,
                remove: self.remove,
            })?;
            let verb = if self.remove { "unstarred" } else { "starred" };
            return cx.out.result(&star, format_args!("{verb} {id}"));
        }

        let stars = cx.call(ListStars {
            channel: self.channel,
            tag: self.tag,
        })?;
        let headings = ["CHANNEL", "MESSAGE", "TAG", "NOTE", "TEXT"];
        cx.out.list(&self.limit.first(stars), headings, cells)
    }
}

fn cells(starred: &Starred) -> [String; 5] {
    let entry = &starred.message;
    let message = &entry.message;
    [
        format!("#{}", entry.conversation.channel),
        message.id.to_string(),
        cell(starred.star.tag.as_ref()),
        cell(starred.star.note.as_ref()),
        format!(
            "@{}: {}",
            message.author,
            excerpt(&message.body, EXCERPT_LENGTH)
        ),
    ]
}
