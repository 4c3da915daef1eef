//! Stars, with which the operator keeps messages at hand.

use jiff::Timestamp;
use serde::Serialize;

use super::lookup;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::message::marks::{Address, Star};
use crate::protocol::{ChannelName, Entry, Line};

/// A note or tag that is not given stays as it was.
pub struct SetStar {
    pub target: MessageRef,
    pub note: Option<Line>,
    pub tag: Option<Line>,
    pub remove: bool,
}

impl Operation for SetStar {
    type Reply = Star;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.target.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let entry = lookup::message(cx.store, &self.target.conversation(), &self.target.id)?;
        let address = Address::from(&entry);
        let is_on_message = |star: &Star| star.address == address;
        let old = cx.home.marks()?.into_iter().find(is_on_message);
        let star = Star {
            address: address.clone(),
            note: new_or_old(self.note, old.as_ref().and_then(|old| old.note.clone())),
            tag: new_or_old(self.tag, old.and_then(|old| old.tag)),
            saved_at: Timestamp::now(),
        };
        let replacement = if self.remove { None } else { Some(&star) };
        cx.home.replace_mark(is_on_message, replacement)?;
        Ok(star)
    }
}

/// An empty text removes the old one.
fn new_or_old(new: Option<Line>, old: Option<String>) -> Option<String> {
    let text = new.map(|line| line.to_string()).or(old);
    text.filter(|text| !text.is_empty())
}

/// Lists the stars whose message still exists.
pub struct ListStars {
    pub channel: Option<ChannelName>,
    pub tag: Option<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Starred {
    #[serde(flatten)]
    pub star: Star,
    pub message: Entry,
}

impl Operation for ListStars {
    type Reply = Vec<Starred>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.channel.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channels = match self.channel {
            Some(name) => vec![name],
            None => cx.channels()?,
        };
        let mut stars: Vec<Star> = cx.home.marks()?;
        stars.retain(|star| channels.contains(&star.address.conversation.channel));
        if let Some(tag) = &self.tag {
            stars.retain(|star| star.tag.as_deref() == Some(tag.as_str()));
        }

        let mut starred = Vec::new();
        for star in stars {
            let found = cx
                .store
                .message(&star.address.conversation, &star.address.id);
            if let Ok(Some(message)) = found {
                starred.push(Starred { star, message });
            }
        }
        Ok(starred)
    }
}
