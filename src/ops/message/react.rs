//! Reactions, which wake nobody.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::lookup;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;
use crate::protocol::marks::{Address, Reaction, ReactionKind};
use crate::protocol::wire::Target;
use crate::store::Ledger;

/// Returns all the reactions that the message has afterwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct React {
    #[serde(flatten)]
    pub target: Target,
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
        if let Some(kind) = self.kind {
            let me = cx.author(&cx.store.channel(&self.target.channel)?)?.handle.clone();
            let new = Reaction {
                address: address.clone(),
                kind,
                author: Some((&me).into()),
                created_at: Timestamp::now(),
            };
            let is_it = |old: &Reaction| {
                old.address == address && old.kind == kind && old.reactor().is(&me)
            };
            cx.home.replace_mark(is_it, Some(&new).filter(|_| !self.remove))?;
            if new.settles() && !self.remove {
                cx.home.or_report(Ledger::open_or_empty(cx.home).dismiss(&address.id));
            }
        }
        let mut reactions: Vec<Reaction> = cx.home.marks()?;
        reactions.retain(|reaction| reaction.address == address);
        Ok(reactions)
    }
}

pub struct ListReactions;

impl Operation for ListReactions {
    type Reply = Vec<Reaction>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.marks()
    }
}
