//! Reactions, which wake nobody.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lookup;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;
use crate::protocol::Entry;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::message::marks::Reacted;
use crate::protocol::message::marks::{Address, Reaction, ReactionKind};
use crate::store::{Home, MarkItem, Reactions};

/// Returns all the reactions that the message has afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct React {
    #[serde(flatten)]
    pub target: MessageRef,
    /// With none, nothing changes.
    pub kind: Option<ReactionKind>,
    #[serde(default)]
    pub remove: bool,
}

impl Operation for React {
    type Reply = Vec<Reaction>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.target.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let entry = lookup::message(cx.store, &self.target.conversation(), &self.target.id)?;
        let address = Address::from(&entry);
        let Some(kind) = self.kind else {
            return Reactions::new(cx.home).of(&address);
        };
        let channel = cx.store.channel(&self.target.channel)?;
        let author = cx.author(&channel)?;
        let new = Reaction {
            address,
            kind,
            author: Some((&author.handle).into()),
            created_at: Timestamp::now(),
        };
        let dismisses_alert = new.settles() && !self.remove;
        let all = cx.home.set_reaction(new, !self.remove)?;
        if dismisses_alert {
            cx.home
                .or_report(cx.ledger_or_empty().dismiss(&entry.message.id));
        }
        Ok(all)
    }
}

/// The reactions that a message has, as it is shown with them. A failure is reported.
pub fn shown(home: &Home, reactions: &Reactions<'_>, entry: &Entry) -> Vec<Reacted> {
    let all = home
        .or_report(reactions.of(&Address::from(entry)))
        .unwrap_or_default();
    all.iter()
        .map(|reaction| Reacted {
            kind: reaction.kind,
            author: reaction.reactor(),
        })
        .collect()
}

/// A number that changes whenever any reaction does.
pub struct ReactionsVersion;

impl Operation for ReactionsVersion {
    type Reply = Option<i64>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(cx
            .home
            .mark_signature(Reaction::FILE)
            .map(|signature| signature.hash))
    }
}
