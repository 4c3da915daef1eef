//! Works out what is selected, for the action that is to apply to it.

use super::actions::Subject;
use super::app::App;
use super::destination::Destination;
use super::panes::inbox::InboxRow;
use super::panes::recap::RecapRow;
use super::panes::{Focus, Main, Side, engine};
use crate::ops::FindMessage;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::inbox::InboxItem;

impl App {
    /// The item of the inbox or of the recap that is chosen.
    pub fn item(&self) -> Option<&InboxItem> {
        match &self.main {
            Main::Inbox(inbox) => match inbox.list.chosen()? {
                InboxRow::Other(item) => Some(item),
                InboxRow::Permit(_) => None,
            },
            Main::Recap(pane) => match pane.list.chosen()? {
                RecapRow::Waiting(item) => Some(item),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn subject(&self) -> Subject {
        let mut subject = Subject {
            channel: self.main.channel().cloned(),
            ..Subject::default()
        };
        match (self.focus, &self.main, &self.side) {
            (Focus::Side, _, Some(Side::Members(list))) => {
                subject.member = self
                    .mentionable()
                    .into_iter()
                    .find(|it| Some(&it.handle) == list.chosen());
                let member = subject.member.as_ref();
                subject.agent =
                    member.and_then(|it| Some(self.snapshot.agent_of(it)?.named.clone()));
                subject.session = member.and_then(|it| it.session.clone());
            }
            (Focus::Side, _, Some(Side::Thread(feed))) | (_, Main::Channel(feed), _) => {
                subject.entry = feed.chosen().cloned();
                subject.conversation = Some(feed.conversation.clone());
            }
            (_, Main::Board(board), _) => subject.task = board.chosen().cloned(),
            (_, Main::Agent(talk), _) => {
                subject.agent = Some(talk.named.clone());
                subject.session = Some(talk.named.name.clone());
            }
            (_, Main::Member(place), _) => subject.session = Destination::session(place).cloned(),
            (_, Main::Search(search), _) => {
                subject.entry = search.hits.chosen().filter(|_| !search.is_stale).cloned();
                (subject.query, subject.view) = (Some(search.query.text()), search.view.clone());
            }
            (_, Main::Stars(list), _) => subject.entry = list.chosen().cloned(),
            (_, Main::Engine(list), _) => {
                subject.queue = list
                    .chosen()
                    .and_then(|row| Some((engine::status(&self.snapshot, row)?.clone(), row.1)));
            }
            (_, Main::Inbox(_) | Main::Recap(_), _) => {
                subject.item = self.item().cloned();
                subject.channel = self.item().and_then(|item| item.channel.clone());
                if let Some((channel, id)) = subject
                    .channel
                    .clone()
                    .zip(self.item().and_then(|it| it.id.clone()))
                {
                    subject.entry = self
                        .client
                        .call(FindMessage(MessageRef {
                            channel,
                            thread: None,
                            id,
                        }))
                        .ok();
                }
            }
            (_, Main::Welcome, _) => {}
        }
        subject
    }
}
