//! Indexes the items of `reactions.json` by message.
//!
//! New reactions go at the file's end. So the index keeps a hash of the part that it has parsed,
//! the prefix, and while that is unchanged it parses only what follows.

use rusqlite::params;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::chunks::IN_DOUBT;
use super::database::Index;
use crate::Result;
use crate::fs::home::Home;
use crate::fs::signature::Signature;
use crate::protocol::message::marks::{Address, Reaction};
use crate::protocol::{ChannelName, Conversation};
use crate::store::channel::marks::{self, LockState, MarkItem};

/// The stored signature of a file that is not there. No real signature is even.
const NO_FILE: i64 = 2;

/// The start of the file, up to the end of the last item that was indexed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct IndexedPrefix {
    length: usize,
    hash: i64,
    item_count: u64,
}

impl IndexedPrefix {
    fn new(bytes: &[u8], item_count: u64) -> Self {
        Self {
            length: bytes.len(),
            hash: xxh3_64(bytes) as i64,
            item_count,
        }
    }

    fn empty() -> Self {
        Self::new(&[], 0)
    }

    /// Covers all the items of a file, if it ends with its list.
    fn of_file(bytes: &[u8], item_count: u64) -> Self {
        match marks::end_of_items(bytes) {
            Some(end) if end > 0 => Self::new(&bytes[..end], item_count),
            _ => Self::empty(),
        }
    }

    /// Parses the items that follow the prefix, if the file still starts with that.
    fn items_after(self, bytes: &[u8]) -> Option<Vec<Box<RawValue>>> {
        let (start, rest) = bytes.split_at_checked(self.length)?;
        if self.item_count == 0 || xxh3_64(start) as i64 != self.hash {
            return None;
        }
        marks::items_after(rest)
    }
}

impl Index {
    /// Whether the reactions were indexed from a file with this signature.
    fn has_reactions_of(&self, signature: Option<Signature>) -> Result<bool> {
        let hash = signature.map_or(NO_FILE, |signature| signature.hash);
        self.exists("SELECT 1 FROM reaction_file WHERE signature = ?", [hash])
    }

    fn indexed_prefix(&self) -> Result<Option<IndexedPrefix>> {
        let row = self.row("SELECT length, hash, count FROM reaction_file", [])?;
        Ok(row.map(|(length, hash, item_count)| IndexedPrefix {
            length,
            hash,
            item_count,
        }))
    }

    fn save_indexed_prefix(&self, prefix: IndexedPrefix, signature: i64) -> Result<()> {
        let sql = "UPDATE reaction_file SET signature = ?, length = ?, hash = ?, count = ?";
        self.run(
            sql,
            params![signature, prefix.length, prefix.hash, prefix.item_count],
        )?;
        Ok(())
    }

    /// Brings the reactions up to date. Of a file that has only grown, only the new items are
    /// parsed.
    pub(crate) fn refresh_reactions(&self, home: &Home, lock_state: LockState) -> Result<()> {
        let signature = home.mark_signature(Reaction::FILE);
        if self.has_reactions_of(signature)? {
            return Ok(());
        }

        let bytes = home.mark_bytes(Reaction::FILE)?;
        let old_prefix = self.indexed_prefix()?.unwrap_or_default();
        let (kept_count, new_items) = match old_prefix.items_after(&bytes) {
            Some(added) => (old_prefix.item_count, added),
            None => (0, home.mark_items(Reaction::FILE, lock_state)?),
        };

        self.prepare_to_write()?;
        self.transaction(|| {
            self.replace_reactions_after(home, kept_count, &new_items)?;

            // Another process may have got here first, or the file may have changed as we read it.
            if self.indexed_prefix()? != Some(old_prefix)
                || home.mark_signature(Reaction::FILE) != signature
            {
                return self.save_indexed_prefix(IndexedPrefix::empty(), IN_DOUBT);
            }

            let prefix = IndexedPrefix::of_file(&bytes, kept_count + new_items.len() as u64);
            let stored_signature = match signature {
                None => NO_FILE,
                Some(signature) if signature.is_racy() => IN_DOUBT,
                Some(signature) => signature.hash,
            };
            self.save_indexed_prefix(prefix, stored_signature)
        })
    }

    /// Replaces all but the first `kept_count` reactions, and settles the calls that this affects.
    fn replace_reactions_after(
        &self,
        home: &Home,
        kept_count: u64,
        items: &[Box<RawValue>],
    ) -> Result<()> {
        let sql = "DELETE FROM reactions WHERE number > ? RETURNING channel, message";
        let mut affected: Vec<(ChannelName, String)> = self.rows(sql, [kept_count])?;
        for (number, item) in (kept_count + 1..).zip(items) {
            if let Some(reaction) = home.parse_mark::<Reaction>(number, item) {
                self.insert_reaction(Some(number), &reaction)?;
                let Address { conversation, id } = reaction.address;
                affected.push((conversation.channel, id.to_string()));
            }
        }

        if kept_count == 0 {
            return self.settle_all();
        }
        for (channel, id) in &affected {
            self.settle_message(channel, id)?;
        }
        Ok(())
    }

    /// Inserts the row for the file's item `number`, counted from 1. With no `number`, the reaction
    /// goes after all that are known.
    fn insert_reaction(&self, number: Option<u64>, reaction: &Reaction) -> Result<()> {
        let Address { conversation, id } = &reaction.address;
        let Conversation { channel, file } = conversation;
        let item = serde_json::json!(reaction).to_string();
        let sql = "INSERT INTO reactions VALUES (coalesce(?, 1 + max(
                       (SELECT count FROM reaction_file), coalesce((SELECT max(number) FROM reactions), 0)
                   )), ?, ?, ?, ?, ?)";
        self.run(
            sql,
            params![number, channel, file, id, reaction.settles(), item],
        )?;
        Ok(())
    }

    /// Adds a reaction that we have just written to the file, which saves the next reader a
    /// refresh. `before` is the file's signature before that write. If the index was already behind
    /// then, this does nothing.
    pub(crate) fn record_added_reaction(
        &self,
        home: &Home,
        before: Option<Signature>,
        new: &Reaction,
    ) -> Result<()> {
        self.transaction(|| {
            if !self.has_reactions_of(before)? {
                return Ok(());
            }
            let after = home
                .mark_signature(Reaction::FILE)
                .map_or(IN_DOUBT, |signature| signature.hash);
            self.insert_reaction(None, new)?;
            self.settle_message(&new.address.conversation.channel, new.address.id.as_str())?;
            self.run("UPDATE reaction_file SET signature = ?", [after])?;
            Ok(())
        })
    }

    pub(crate) fn reactions(&self, address: &Address) -> Result<Vec<Reaction>> {
        let Conversation { channel, file } = &address.conversation;
        let sql = "SELECT item FROM reactions WHERE channel = ? AND message = ? AND file = ? ORDER BY number";
        let items: Vec<(String,)> = self.rows(sql, params![channel, address.id, file])?;
        Ok(items
            .iter()
            .filter_map(|(item,)| serde_json::from_str(item).ok())
            .collect())
    }
}
