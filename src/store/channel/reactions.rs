//! Finds and adds the reactions to one message, at the same cost however many the home has.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::disk::lock_name;
use super::marks::{LockState, MarkItem};
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::message::marks::{Address, Reaction};
use crate::store::index::Index;

/// Parsing this much is quicker than opening the index.
const SMALL_BYTES: u64 = 32 * 1024;

/// The home's reactions. Nothing is read until one is asked for.
pub struct Reactions<'a> {
    home: &'a Home,
    access: LockState,
    index: OnceCell<Option<Index>>,
    loaded: OnceCell<Result<HashMap<Address, Vec<Reaction>>>>,
}

impl<'a> Reactions<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self {
            home,
            access: LockState::Unlocked,
            index: OnceCell::new(),
            loaded: OnceCell::new(),
        }
    }

    fn index(&self) -> Option<&Index> {
        let open = || {
            self.home
                .mark_signature(Reaction::FILE)
                .filter(|file| file.size > SMALL_BYTES)?;
            Index::open(self.home).filter(|it| it.refresh_reactions(self.home, self.access).is_ok())
        };
        self.index.get_or_init(open).as_ref()
    }

    /// Runs `work`, whose many lookups then share one reading of the index.
    pub fn at_once(&self, work: &mut dyn FnMut()) {
        let run = |index: &Index| {
            index.snapshot(|| {
                work();
                Ok(())
            })
        };
        if !matches!(self.index().map(run), Some(Ok(()))) {
            work();
        }
    }

    pub fn of(&self, address: &Address) -> Result<Vec<Reaction>> {
        if let Some(Ok(found)) = self.index().map(|index| index.reactions(address)) {
            return Ok(found);
        }
        let load = || {
            let mut all: HashMap<Address, Vec<Reaction>> = HashMap::new();
            for reaction in self.home.marks_with::<Reaction>(self.access)? {
                all.entry(reaction.address.clone())
                    .or_default()
                    .push(reaction);
            }
            Ok(all)
        };
        let all = self
            .loaded
            .get_or_init(load)
            .as_ref()
            .map_err(Clone::clone)?;
        Ok(all.get(address).cloned().unwrap_or_default())
    }
}

impl Home {
    /// Adds a reaction, or takes it away. Returns all that its message has afterwards.
    pub fn set_reaction(&self, new: Reaction, is_wanted: bool) -> Result<Vec<Reaction>> {
        let _lock = lock_name(self, Reaction::FILE)?;
        let is_it = |old: &Reaction| {
            (&old.address, old.kind) == (&new.address, new.kind)
                && old
                    .reactor()
                    .as_str()
                    .eq_ignore_ascii_case(new.reactor().as_str())
        };
        let reactions = Reactions {
            access: LockState::Locked,
            ..Reactions::new(self)
        };
        let mut all = reactions.of(&new.address)?;
        let before = self.mark_signature(Reaction::FILE);
        match (all.iter().any(is_it), is_wanted) {
            (true, false) => {
                self.rewrite_marks(is_it, None)?;
                all.retain(|old| !is_it(old));
            }
            (false, true) => {
                if before.is_none_or(|file| file.size <= SMALL_BYTES) || !self.append_mark(&new)? {
                    self.rewrite_marks(is_it, Some(&new))?;
                }
                // If this fails, the next reader finds the index behind, and mends it.
                let _ = reactions
                    .index()
                    .map(|index| index.note_reaction(self, before, &new));
                all.push(new);
            }
            _ => {}
        }
        Ok(all)
    }
}
