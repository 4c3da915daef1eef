//! Catching up on every channel at once.

use serde::{Deserialize, Serialize};

use super::read::WithReactions;
use super::reader::{self, Wanted};
use super::search::Search;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::api::queries::Moment;
use crate::protocol::{ChannelName, Conversation, Entry};

/// Shows one channel after another, each oldest first and with its threads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CatchUp {
    /// With none, the caller's unread messages, which are then marked read.
    pub since: Option<Moment>,
    #[serde(default)]
    pub paged: bool,
    /// Leaves the unread messages unread.
    #[serde(default)]
    pub peek: bool,
}

impl Stream for CatchUp {
    fn channels(&self) -> Vec<&ChannelName> {
        Vec::new()
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let sink: &mut dyn Sink = &mut WithReactions::new(cx.home, sink);
        let sink: &mut dyn Sink = if self.paged {
            &mut Paged::new(sink)
        } else {
            sink
        };
        for name in cx.channels()? {
            match self.since {
                Some(since) => show_since(cx, name, since, sink)?,
                None => self.show_unread(cx, &name, sink)?,
            }
        }
        sink.flush()
    }
}

impl CatchUp {
    /// Shows nothing unless the caller is a member.
    fn show_unread(&self, cx: &Context<'_>, name: &ChannelName, sink: &mut dyn Sink) -> Result<()> {
        let Some(channel) = cx.home.or_report(cx.store.channel(name)) else {
            return Ok(());
        };
        if cx.member(&channel).is_err() {
            return Ok(());
        }
        let wanted = Wanted::Unread { marks: !self.peek };
        reader::read(cx, &Conversation::root(name), &wanted, sink)
    }
}

fn show_since(
    cx: &Context<'_>,
    channel: ChannelName,
    since: Moment,
    sink: &mut dyn Sink,
) -> Result<()> {
    let search = Search {
        channels: vec![channel],
        since: Some(since),
        ..Search::default()
    };
    let mut newest_first: Vec<Entry> = Vec::new();
    search.run(cx, &mut newest_first)?;
    for entry in newest_first.iter().rev() {
        sink.show(entry)?;
    }
    Ok(())
}
