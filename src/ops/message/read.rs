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

struct Only<'a>(Criteria, &'a mut dyn Sink);

impl Sink for Only<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if self.0.admits(entry) {
            self.1.show(entry)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.1.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.1.confirm()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.1.preface(preface)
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
        match react::shown(self.home, &self.reactions, entry) {
            reactions if reactions.is_empty() => self.sink.show(entry),
            reactions => self.sink.show(&Entry {
                reactions,
                ..entry.clone()
            }),
        }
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
        let mut sink = Only(criteria, sink);
        if selection.paged && !selection.follow {
            return reader::read(
                cx,
                &conversation,
                &wanted,
                false,
                &mut Paged::new(&mut sink),
            );
        }
        reader::read(cx, &conversation, &wanted, selection.follow, &mut sink)
    }
}

/// Sends what comes before the messages: a heading, or a thread's parent.
fn introduce(
    cx: &Context<'_>,
    at: &Conversation,
    selection: &Selection,
    sink: &mut dyn Sink,
) -> Result<()> {
    let Selection {
        last,
        since,
        unread,
        view,
        for_a_person,
        ..
    } = selection;
    if *unread || view.is_some() || last.is_some() || since.is_some() {
        return Ok(());
    }
    match at.file.parent() {
        None => sink.preface(Preface::heading(cx.store.channel(&at.channel)?)),
        Some(parent) if *for_a_person => {
            let parent = cx.store.message(&Conversation::root(&at.channel), parent)?;
            parent.map_or(Ok(()), |parent| {
                sink.show(&Entry {
                    replies: 0,
                    ..parent
                })
            })
        }
        Some(_) => Ok(()),
    }
}
