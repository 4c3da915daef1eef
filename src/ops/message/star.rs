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
        let is_it = |star: &Star| star.address == address;
        let old = cx.home.marks()?.into_iter().find(is_it);
        let (old_note, old_tag) = old.map_or((None, None), |old| (old.note, old.tag));
        let text = |new: Option<Line>, old| {
            new.map(|line| line.to_string())
                .or(old)
                .filter(|text: &String| !text.is_empty())
        };
        let new = Star {
            address: address.clone(),
            note: text(self.note, old_note),
            tag: text(self.tag, old_tag),
            saved_at: Timestamp::now(),
        };
        cx.home
            .replace_mark(is_it, Some(&new).filter(|_| !self.remove))?;
        Ok(new)
    }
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
        let channels = self
            .channel
            .map_or_else(|| cx.channels(), |name| Ok(vec![name]))?;
        let is_wanted = |star: &Star| {
            channels.contains(&star.address.conversation.channel)
                && self
                    .tag
                    .as_ref()
                    .is_none_or(|tag| star.tag.as_deref() == Some(tag.as_str()))
        };
        let with_message = |star: Star| {
            let message = cx
                .store
                .message(&star.address.conversation, &star.address.id)
                .ok()??;
            Some(Starred { star, message })
        };
        Ok(cx
            .home
            .marks()?
            .into_iter()
            .filter(is_wanted)
            .filter_map(with_message)
            .collect())
    }
}
