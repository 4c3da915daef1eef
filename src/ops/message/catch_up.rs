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
            if self.since.is_some() {
                let mut found: Vec<Entry> = Vec::new();
                Search {
                    channels: vec![name],
                    since: self.since,
                    ..Search::default()
                }
                .run(cx, &mut found)?;
                found.iter().rev().try_for_each(|entry| sink.show(entry))?;
                continue;
            }
            let channel = cx.home.or_report(cx.store.channel(&name));
            if channel.is_some_and(|channel| cx.member(&channel).is_ok()) {
                reader::read(
                    cx,
                    &Conversation::root(&name),
                    &Wanted::Unread { marks: !self.peek },
                    false,
                    sink,
                )?;
            }
        }
        sink.flush()
    }
}
