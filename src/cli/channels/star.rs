use clap_complete::ArgValueCandidates;
use serde::Serialize;

use crate::Result;
use crate::cli::args::text;
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::output::cell;
use crate::ops::message::react;
use crate::protocol::marks::Star;
use crate::protocol::text::excerpt;
use crate::protocol::wire::{Identity, Target};
use crate::protocol::{ChannelName, Entry, Line, MessageId};

/// Star a message; with no id, list the starred ones
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel, as ops or #ops
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// The message
    id: Option<MessageId>,

    /// The thread that it is in; needed only if another message has the same id
    #[arg(long, value_name = "ID", requires = "id")]
    thread: Option<MessageId>,

    /// Why it is worth keeping
    #[arg(long, requires = "id", value_parser = text::<Line>)]
    note: Option<Line>,

    /// A label; when listing, show only those that have it
    #[arg(long, value_parser = text::<Line>)]
    tag: Option<Line>,

    /// Take the star away
    #[arg(long, requires = "id")]
    remove: bool,
}

#[derive(Serialize)]
struct StarRow {
    #[serde(flatten)]
    star: Star,
    message: Entry,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let disk = cx.disk()?;
        if let (Some(channel), Some(id)) = (self.channel.clone(), self.id) {
            let target = Target { channel, thread: self.thread, id, identity: Identity::default() };
            let star = react::star(&disk, &target, self.note, self.tag, !self.remove)?;
            let verb = if self.remove { "unstarred" } else { "starred" };
            return cx.out.result(&star, format_args!("{verb} {}", target.id));
        }
        let mut rows: Vec<StarRow> = react::stars(&disk)?
            .into_iter()
            .map(|(star, message)| StarRow { star, message })
            .collect();
        rows.retain(|StarRow { star, message }| {
            self.channel.as_ref().is_none_or(|name| *name == message.conversation.channel)
                && self.tag.as_ref().is_none_or(|tag| star.tag.as_deref() == Some(tag.as_str()))
        });
        cx.out.list(
            &rows,
            ["CHANNEL", "MESSAGE", "TAG", "NOTE", "TEXT"],
            |StarRow { star, message: entry }| {
                let (tag, note) = (cell(star.tag.as_ref()), cell(star.note.as_ref()));
                let text =
                    format!("@{}: {}", entry.message.author, excerpt(&entry.message.body, 80));
                [
                    format!("#{}", entry.conversation.channel),
                    entry.message.id.to_string(),
                    tag,
                    note,
                    text,
                ]
            },
        )
    }
}
