//! Finds and adds the reactions to one message, at the same cost however many the home has.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::locks::lock_named;
use super::marks::{LockState, MarkItem};
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::message::marks::{Address, Reaction};
use crate::store::index::Index;

/// Up to this size, parsing or rewriting all of `reactions.json` is quicker than opening the index.
const SMALL_BYTES: u64 = 32 * 1024;

type ReactionsByMessage = HashMap<Address, Vec<Reaction>>;

/// The home's reactions. Nothing is read until one is asked for.
pub struct Reactions<'a> {
    home: &'a Home,
    lock_state: LockState,
    index: OnceCell<Option<Index>>,
    /// The whole file, which is loaded only if the index does not serve.
    loaded: OnceCell<Result<ReactionsByMessage>>,
}

impl<'a> Reactions<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self {
            home,
            lock_state: LockState::Unlocked,
            index: OnceCell::new(),
            loaded: OnceCell::new(),
        }
    }

    fn index(&self) -> Option<&Index> {
        self.index.get_or_init(|| self.open_index()).as_ref()
    }

    /// Returns `None` if the file is small, or the index cannot be brought up to date.
    fn open_index(&self) -> Option<Index> {
        if self.home.mark_signature(Reaction::FILE)?.size <= SMALL_BYTES {
            return None;
        }
        let index = Index::open(self.home)?;
        index.refresh_reactions(self.home, self.lock_state).ok()?;
        Some(index)
    }

    fn load(&self) -> Result<ReactionsByMessage> {
        let mut by_message = ReactionsByMessage::new();
        for reaction in self.home.load_marks::<Reaction>(self.lock_state)? {
            let address = reaction.address.clone();
            by_message.entry(address).or_default().push(reaction);
        }
        Ok(by_message)
    }

    /// Runs `work`, whose many lookups then share one snapshot of the index. If the snapshot fails,
    /// `work` may run a second time.
    pub fn in_one_snapshot(&self, work: &mut dyn FnMut()) {
        if let Some(index) = self.index() {
            let outcome = index.snapshot(|| {
                work();
                Ok(())
            });
            if outcome.is_ok() {
                return;
            }
        }
        work();
    }

    /// Lists the reactions to one message.
    pub fn of(&self, address: &Address) -> Result<Vec<Reaction>> {
        if let Some(index) = self.index()
            && let Ok(found) = index.reactions(address)
        {
            return Ok(found);
        }
        match self.loaded.get_or_init(|| self.load()) {
            Ok(by_message) => Ok(by_message.get(address).cloned().unwrap_or_default()),
            Err(error) => Err(error.clone()),
        }
    }
}

/// Whether two reactions are of one kind, to one message, and by one member.
fn is_same(a: &Reaction, b: &Reaction) -> bool {
    a.address == b.address
        && a.kind == b.kind
        && a.reactor()
            .as_str()
            .eq_ignore_ascii_case(b.reactor().as_str())
}

impl Home {
    /// Adds a reaction, or takes it away. Returns all that its message has afterwards.
    pub fn set_reaction(&self, new: Reaction, is_wanted: bool) -> Result<Vec<Reaction>> {
        let _lock = lock_named(self, Reaction::FILE)?;
        let reactions = Reactions {
            lock_state: LockState::Locked,
            ..Reactions::new(self)
        };
        let mut all = reactions.of(&new.address)?;
        let exists = all.iter().any(|old| is_same(old, &new));

        if exists && !is_wanted {
            self.rewrite_marks(|old| is_same(old, &new), None)?;
            all.retain(|old| !is_same(old, &new));
        } else if !exists && is_wanted {
            self.add_reaction(&new, reactions.index())?;
            all.push(new);
        }
        Ok(all)
    }

    /// Adds a reaction to the file, and to the index if one is open. A large file is appended to in
    /// place if its layout allows, and any other is rewritten. The caller holds the file's lock.
    fn add_reaction(&self, new: &Reaction, index: Option<&Index>) -> Result<()> {
        let before = self.mark_signature(Reaction::FILE);
        let is_large = before.is_some_and(|signature| signature.size > SMALL_BYTES);
        let is_appended = is_large && self.append_mark(new)?;
        if !is_appended {
            self.rewrite_marks(|old| is_same(old, new), Some(new))?;
        }

        if let Some(index) = index {
            // If this fails, the next reader finds the index behind, and refreshes it.
            let _ = index.record_added_reaction(self, before, new);
        }
        Ok(())
    }
}
