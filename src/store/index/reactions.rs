//! `reactions.json`, by message.

use rusqlite::params;
use xxhash_rust::xxh3::xxh3_64;

use super::database::Index;
use crate::Result;
use crate::fs::home::Home;
use crate::fs::signature::Signature;
use crate::protocol::message::marks::{Address, Reaction};
use crate::store::channel::marks::{self, LockState, MarkItem};

/// Stands for a file that is not there. No signature is even.
const NO_FILE: i64 = 2;

impl Index {
    fn has_reactions(&self, signature: Option<Signature>) -> Result<bool> {
        let wanted = signature.map_or(NO_FILE, |it| it.hash);
        self.exists("SELECT 1 FROM reaction_file WHERE signature = ?", [wanted])
    }

    /// Brings the reactions up to date. Of a file that has only grown, only the new items are parsed.
    pub(crate) fn refresh_reactions(&self, home: &Home, access: LockState) -> Result<()> {
        let signature = home.mark_signature(Reaction::FILE);
        if self.has_reactions(signature)? {
            return Ok(());
        }
        let bytes = home.mark_bytes(Reaction::FILE)?;
        let state =
            || self.row::<(usize, i64, u64)>("SELECT length, hash, count FROM reaction_file", []);
        let known @ (length, hash, count) = state()?.unwrap_or_default();
        let is_kept = count > 0
            && bytes
                .get(..length)
                .is_some_and(|it| xxh3_64(it) as i64 == hash);
        let added = is_kept
            .then(|| marks::items_after(&bytes[length..]))
            .flatten();
        let (kept, items) = match added {
            Some(items) => (count, items),
            None => (0, home.mark_items(Reaction::FILE, access)?),
        };
        self.prepare_to_write()?;
        self.transaction(|| {
            let dropped = self.rows(
                "DELETE FROM reactions WHERE number > ? RETURNING channel, message",
                [kept],
            );
            let mut touched: Vec<(_, String)> = dropped?;
            for (number, item) in (kept + 1..).zip(&items) {
                if let Some(reaction) = home.mark::<Reaction>(number, item) {
                    self.insert_reaction(Some(number), &reaction)?;
                    touched.push((
                        reaction.address.conversation.channel,
                        reaction.address.id.to_string(),
                    ));
                }
            }
            match kept {
                0 => self.settle("1", [])?,
                _ => touched
                    .iter()
                    .try_for_each(|(channel, id)| self.settle_message(channel, id))?,
            }
            // Another process may have got here first, or the file may have changed as we read it.
            let is_sure =
                state()? == Some(known) && home.mark_signature(Reaction::FILE) == signature;
            let length = marks::end_of_items(&bytes).filter(|_| is_sure).unwrap_or(0);
            let count = if length == 0 {
                0
            } else {
                kept + items.len() as u64
            };
            let signature = signature.map_or(NO_FILE, |it| if it.is_racy() { 0 } else { it.hash });
            let values = params![
                signature * i64::from(is_sure),
                length,
                xxh3_64(&bytes[..length]) as i64,
                count
            ];
            self.run(
                "UPDATE reaction_file SET signature = ?, length = ?, hash = ?, count = ?",
                values,
            )
        })
        .map(drop)
    }

    fn insert_reaction(&self, number: Option<u64>, reaction: &Reaction) -> Result<()> {
        let (Address { conversation, id }, item) = (&reaction.address, serde_json::json!(reaction));
        self.run(
            "INSERT INTO reactions VALUES (coalesce(?, 1 + max(
                (SELECT count FROM reaction_file), coalesce((SELECT max(number) FROM reactions), 0)
             )), ?, ?, ?, ?, ?)",
            params![
                number,
                conversation.channel,
                conversation.file,
                id,
                reaction.settles(),
                item.to_string()
            ],
        )
        .map(drop)
    }

    /// Records an item that we have just added to a file that had the signature `before`.
    pub(crate) fn note_reaction(
        &self,
        home: &Home,
        before: Option<Signature>,
        new: &Reaction,
    ) -> Result<()> {
        self.transaction(|| {
            if self.has_reactions(before)? {
                let after = home.mark_signature(Reaction::FILE).map_or(0, |it| it.hash);
                self.insert_reaction(None, new)?;
                self.settle_message(&new.address.conversation.channel, new.address.id.as_str())?;
                self.run("UPDATE reaction_file SET signature = ?", [after])?;
            }
            Ok(())
        })
    }

    pub(crate) fn reactions(
        &self,
        Address { conversation, id }: &Address,
    ) -> Result<Vec<Reaction>> {
        let sql = "SELECT item FROM reactions WHERE channel = ? AND message = ? AND file = ? ORDER BY number";
        let items: Vec<(String,)> =
            self.rows(sql, params![conversation.channel, id, conversation.file])?;
        Ok(items
            .iter()
            .filter_map(|(item,)| serde_json::from_str(item).ok())
            .collect())
    }
}
