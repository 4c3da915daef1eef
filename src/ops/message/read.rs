//! Reading a channel or a thread.

use serde::{Deserialize, Serialize};

use super::criteria::{self, Criteria};
use super::reader::{self, Wanted};
use super::{lookup, react, views};
use crate::Result;
use crate::fs::home::Home;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::api::queries::{After, Preface};
use crate::protocol::{ChannelName, Conversation, Entry, Line, MessageId};
use crate::store::{Filter, Reactions, Since};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub channel: ChannelName,
    pub thread: Option<MessageId>,
    #[serde(flatten)]
    pub selection: Selection,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selection {
    pub message: Option<MessageId>,
    pub last: Option<u64>,
    pub since: Option<After>,
    pub unread: bool,
    /// Leaves the unread messages unread.
    pub peek: bool,
    pub view: Option<Line>,
    pub follow: bool,
    /// A person is also shown a thread's parent.
    pub for_a_person: bool,
    /// Stops after one page of unread messages, since a model's tools cut longer output.
    pub paged: bool,
}

/// Passes on only the messages that meet the criteria.
struct FilteredSink<'a> {
    criteria: Criteria,
    sink: &'a mut dyn Sink,
}

impl Sink for FilteredSink<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if self.criteria.admits(entry) {
            self.sink.show(entry)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.sink.confirm()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.sink.preface(preface)
    }
}

/// Adds to each message its reactions.
pub struct WithReactions<'a> {
    home: &'a Home,
    reactions: Reactions<'a>,
    sink: &'a mut dyn Sink,
}

impl<'a> WithReactions<'a> {
    pub fn new(home: &'a Home, sink: &'a mut dyn Sink) -> Self {
        Self {
            home,
            reactions: Reactions::new(home),
            sink,
        }
    }
}

impl Sink for WithReactions<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        let reactions = react::shown(self.home, &self.reactions, entry);
        if reactions.is_empty() {
            return self.sink.show(entry);
        }
        self.sink.show(&Entry {
            reactions,
            ..entry.clone()
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.sink.confirm()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.sink.preface(preface)
    }

    fn has_room(&self, entry: &Entry) -> bool {
        self.sink.has_room(entry)
    }
}

impl Stream for Reading {
    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let Self {
            channel,
            thread,
            selection,
        } = self;
        let sink: &mut dyn Sink = &mut WithReactions::new(cx.home, sink);
        let conversation = Conversation::new(&channel, thread);
        if let Some(id) = &selection.message {
            return sink.show(&lookup::message(cx.store, &conversation, id)?);
        }
        let criteria = match &selection.view {
            Some(name) => {
                let me = cx.member(&cx.store.channel(&channel)?)?.handle.clone();
                Criteria::of_view(&views::find(cx, name)?.filter, me)?
            }
            None => Criteria::default(),
        };
        introduce(cx, &conversation, &selection, sink)?;
        let since = selection.since.map(|after| match after {
            After::Message(id) => Since::Id(id),
            After::Moment(moment) => Since::Time(criteria::instant(moment)),
        });
        let wanted = if selection.unread {
            Wanted::Unread {
                marks: !selection.peek,
            }
        } else {
            Wanted::Matching(Filter {
                since,
                last: selection.last,
            })
        };
        let mut sink = FilteredSink { criteria, sink };
        if selection.follow {
            reader::follow(cx, &conversation, &wanted, &mut sink)
        } else if selection.paged {
            reader::read(cx, &conversation, &wanted, &mut Paged::new(&mut sink))
        } else {
            reader::read(cx, &conversation, &wanted, &mut sink)
        }
    }
}

/// Sends what comes before the messages: a heading, or a thread's parent.
fn introduce(
    cx: &Context<'_>,
    at: &Conversation,
    selection: &Selection,
    sink: &mut dyn Sink,
) -> Result<()> {
    let is_partial = selection.unread
        || selection.view.is_some()
        || selection.last.is_some()
        || selection.since.is_some();
    if is_partial {
        return Ok(());
    }
    let Some(parent) = at.file.parent() else {
        return sink.preface(Preface::heading(cx.store.channel(&at.channel)?));
    };

    if selection.for_a_person
        && let Some(parent) = cx.store.message(&Conversation::root(&at.channel), parent)?
    {
        // The replies follow, so the parent needs no count of them.
        sink.show(&Entry {
            replies: 0,
            ..parent
        })?;
    }
    Ok(())
}
