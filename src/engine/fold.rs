//! Keeps a queue short by turning its oldest notices into counts.

use std::collections::{BTreeMap, BTreeSet};

use super::effects::QUEUE_CAPACITY;
use super::slot::Slot;
use crate::protocol::session::queue::{Folded, Item, Notice, Record};

/// Limits the authors in a count, so that its record stays small. A digest names even fewer.
const MAX_AUTHORS: usize = 16;

/// A channel gets this many counts of single conversations.
const MAX_COUNTS: usize = 16;

/// Starts a count, with nothing in it yet.
fn start(notice: &Notice, seq: u64, spans_threads: bool) -> Folded {
    Folded {
        conversation: notice.conversation.clone(),
        count: 0,
        authors: BTreeMap::new(),
        first_id: notice.message_id.clone(),
        last_id: notice.message_id.clone(),
        first_seq: seq,
        last_seq: seq,
        spans_threads,
    }
}

fn absorb(folded: &mut Folded, notice: &Notice, seq: u64) {
    folded.count = folded.count.saturating_add(1);
    if folded.authors.len() < MAX_AUTHORS || folded.authors.contains_key(&notice.author) {
        let count = folded.authors.entry(notice.author.clone()).or_default();
        *count = count.saturating_add(1);
    }
    (folded.last_seq, folded.last_id) = (seq, notice.message_id.clone());
    folded.conversation = notice.conversation.clone();
}

/// Whether `item` is a notice or a count that a count of `notice` would take in or follow.
fn is_beside(notice: &Notice, item: &Item, spans_threads: bool) -> bool {
    let own = &notice.conversation;
    match item {
        Item::Message(Notice { conversation, .. }) if spans_threads => {
            conversation.channel == own.channel && conversation.file.parent().is_some()
        }
        Item::Message(other) => other.conversation == *own,
        Item::Folded(count) => count.spans_threads == spans_threads && count.covers(own),
        _ => false,
    }
}

/// Whether a reply goes into one count for all of its channel's threads.
fn needs_wide_count(notice: &Notice, slots: &[Slot]) -> bool {
    let own = &notice.conversation;
    let mut counts = slots.iter().filter_map(|slot| match &slot.record.item {
        Item::Folded(count) if count.conversation.channel == own.channel => Some(count),
        _ => None,
    });
    own.file.parent().is_some()
        && (counts.clone().count() >= MAX_COUNTS || counts.any(|it| it.spans_threads))
}

/// Whether `record` is a notice that `other` already counts.
pub fn is_counted_by(record: &Record, other: &Item) -> bool {
    matches!((&record.item, other), (Item::Message(notice), Item::Folded(folded))
        if folded.covers(&notice.conversation)
            && (folded.first_seq..=folded.last_seq).contains(&record.seq))
}

/// Whether `item` is the newest message that `other` counts.
pub fn is_last_of(item: &Item, other: &Item) -> bool {
    matches!((item, other), (Item::Message(notice), Item::Folded(folded))
        if notice.conversation == folded.conversation && notice.message_id == folded.last_id)
}

/// Folds the oldest excess notices into counts. Returns the sequence numbers of the counts that
/// changed, and of the notices that they absorbed.
pub fn overflow(slots: &mut Vec<Slot>) -> (BTreeSet<u64>, BTreeSet<u64>) {
    let foldable = slots.iter().filter(|slot| slot.is_foldable()).count();
    let mut excess = foldable.saturating_sub(QUEUE_CAPACITY);
    let mut counts = BTreeSet::new();
    let mut absorbed = BTreeSet::new();
    for slot in std::mem::take(slots) {
        let (Item::Message(notice), true) = (&slot.record.item, excess > 0 && slot.is_foldable())
        else {
            slots.push(slot);
            continue;
        };
        excess -= 1;
        let seq = slot.record.seq;
        // A count's range must not span a notice that it does not include, because a restart
        // would delete that notice as already counted.
        let is_wide = needs_wide_count(notice, slots);
        let previous = slots
            .iter_mut()
            .rfind(|slot| is_beside(notice, &slot.record.item, is_wide));
        let existing =
            previous
                .filter(|slot| slot.is_queued())
                .and_then(|Slot { record, .. }| match &mut record.item {
                    Item::Folded(folded) => Some((record.seq, folded)),
                    _ => None,
                });
        if let Some((count_seq, folded)) = existing {
            absorb(folded, notice, seq);
            counts.insert(count_seq);
            absorbed.insert(seq);
        } else {
            let mut folded = start(notice, seq, is_wide);
            absorb(&mut folded, notice, seq);
            slots.push(Slot::queued(Record {
                item: Item::Folded(folded),
                ..slot.record
            }));
            counts.insert(seq);
        }
    }
    (counts, absorbed)
}
