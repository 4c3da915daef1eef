//! Keeps a queue short by turning its oldest notices into counts.

use std::collections::BTreeMap;

use crate::protocol::queue::{Folded, Item, Notice, Record};

/// Limits the authors in a count, so that its record stays small. A digest names even fewer.
const MAX_AUTHORS: usize = 16;

/// Starts a count, with nothing in it yet.
pub fn start(notice: &Notice, seq: u64) -> Folded {
    Folded {
        conversation: notice.conversation.clone(),
        count: 0,
        authors: BTreeMap::new(),
        first_id: notice.message_id.clone(),
        last_id: notice.message_id.clone(),
        first_seq: seq,
        last_seq: seq,
    }
}

pub fn absorb(folded: &mut Folded, notice: &Notice, seq: u64) {
    folded.count = folded.count.saturating_add(1);
    if folded.authors.len() < MAX_AUTHORS || folded.authors.contains_key(&notice.author) {
        let count = folded.authors.entry(notice.author.clone()).or_default();
        *count = count.saturating_add(1);
    }
    (folded.last_seq, folded.last_id) = (seq, notice.message_id.clone());
}

/// Whether `item` is a notice or a count of the same conversation.
pub fn is_beside(notice: &Notice, item: &Item) -> bool {
    matches!(item, Item::Message(Notice { conversation, .. }) | Item::Folded(Folded { conversation, .. })
        if *conversation == notice.conversation)
}

/// Whether `record` is a notice that `other` already counts.
pub fn is_counted_by(record: &Record, other: &Item) -> bool {
    matches!((&record.item, other), (Item::Message(notice), Item::Folded(folded))
        if notice.conversation == folded.conversation
            && (folded.first_seq..=folded.last_seq).contains(&record.seq))
}

/// Whether `item` is the newest message that `other` counts.
pub fn is_last_of(item: &Item, other: &Item) -> bool {
    matches!((item, other), (Item::Message(notice), Item::Folded(folded))
        if notice.conversation == folded.conversation && notice.message_id == folded.last_id)
}
