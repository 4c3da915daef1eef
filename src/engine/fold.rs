//! Keeps a queue short by turning its oldest notices into counts.
//!
//! A session that is offline for long would collect notices without bound. A *count* ([`Folded`])
//! replaces a run of them with their number, their authors, and the first and last ids. A count
//! covers one conversation, or all the threads of a channel if it *spans threads*.

use std::collections::{BTreeMap, BTreeSet};

use super::effects::QUEUE_CAPACITY;
use super::slot::Slot;
use crate::protocol::session::queue::{Folded, Item, Notice, Record};

/// Limits the authors in a count, so that its record stays small. A digest names even fewer.
const MAX_AUTHORS: usize = 16;

/// Once a channel has this many counts, its further replies share one count for all threads.
const MAX_COUNTS: usize = 16;

fn empty_count(notice: &Notice, seq: u64, spans_threads: bool) -> Folded {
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
    folded.last_seq = seq;
    folded.last_id = notice.message_id.clone();
    folded.conversation = notice.conversation.clone();
}

/// Whether `item` is a notice or a count from the same conversation as `notice`. With
/// `spans_threads`, all the threads of a channel count as one conversation.
fn is_in_same_scope(notice: &Notice, item: &Item, spans_threads: bool) -> bool {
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
fn needs_count_across_threads(notice: &Notice, slots: &[Slot]) -> bool {
    let own = &notice.conversation;
    let mut counts = slots.iter().filter_map(|slot| match &slot.record.item {
        Item::Folded(count) if count.conversation.channel == own.channel => Some(count),
        _ => None,
    });
    own.file.parent().is_some()
        && (counts.clone().count() >= MAX_COUNTS || counts.any(|count| count.spans_threads))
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

/// The sequence numbers of the records that [`overflow`] has touched.
#[derive(Default)]
pub struct FoldChanges {
    pub changed_counts: BTreeSet<u64>,
    pub absorbed_notices: BTreeSet<u64>,
}

/// Folds the oldest notices into counts, until no more than [`QUEUE_CAPACITY`] are left.
pub fn overflow(slots: &mut Vec<Slot>) -> FoldChanges {
    let foldable = slots.iter().filter(|slot| slot.is_foldable()).count();
    let mut excess = foldable.saturating_sub(QUEUE_CAPACITY);
    let mut changes = FoldChanges::default();
    for slot in std::mem::take(slots) {
        let notice = match &slot.record.item {
            Item::Message(notice) if excess > 0 && slot.is_foldable() => notice,
            _ => {
                slots.push(slot);
                continue;
            }
        };
        excess -= 1;
        let seq = slot.record.seq;

        // Only the nearest record can take the notice in. A count's range must not span a notice
        // that it does not include, because a restart would delete that notice as already counted.
        let spans_threads = needs_count_across_threads(notice, slots);
        let nearest = slots
            .iter_mut()
            .rfind(|earlier| is_in_same_scope(notice, &earlier.record.item, spans_threads));
        if let Some(nearest) = nearest
            && nearest.is_sendable()
            && let Item::Folded(count) = &mut nearest.record.item
        {
            absorb(count, notice, seq);
            changes.changed_counts.insert(nearest.record.seq);
            changes.absorbed_notices.insert(seq);
        } else {
            let mut count = empty_count(notice, seq, spans_threads);
            absorb(&mut count, notice, seq);
            slots.push(Slot::queued(Record {
                item: Item::Folded(count),
                ..slot.record
            }));
            changes.changed_counts.insert(seq);
        }
    }
    changes
}
