//! Finds the messages in one channel that are due to a waiting member, and shows them.
//!
//! A member may have several waits at once. Each claims its messages before it shows them, so that
//! no two show the same one.
//!
//! A message is *due* if it addresses the member and no wait has shown it. A message that a limit
//! has held is not due in its turn. If the operator *continues* it later, a script gets it ahead of
//! its unread messages.

use std::collections::HashSet;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::addressees::Addressees;
use super::held;
use crate::Result;
use crate::fs::lock::Lock;
use crate::ops::context::Context;
use crate::ops::sink::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Member};
use crate::store::ledger::Wake;
use crate::store::{Claim, Claims, Cursor, EngineFiles, WaitRecord};

pub(super) struct ChannelScan {
    pub channel: ChannelName,
    /// The channel has been there at some time during this wait.
    pub was_seen: bool,
    /// The member that waits, unless that is a person.
    pub agent: Option<Member>,
    /// The member's read mark, as it was last loaded.
    read_mark: Cursor,
    /// Nothing is due between the read mark and this point.
    scanned_to: Cursor,
    /// While this is held, `desk status` shows that the member is waiting.
    waiting_lock: Option<Lock>,
}

/// Held hand-offs to a script that a person has continued since its last wait.
#[derive(Default)]
struct ContinuedMessages {
    entries: Vec<Entry>,
    /// When the last of them was continued.
    until: Option<Timestamp>,
}

/// What a pass over the unread messages has found. It keeps only their keys, since there may be
/// more messages than fit in memory.
#[derive(Default)]
struct UnreadKeys {
    due: HashSet<u64>,
    /// Every message that the pass has seen, whether or not it is due.
    seen: HashSet<u64>,
    /// Where the pass has ended.
    end: Cursor,
    /// Another wait is still printing some of the messages.
    has_pending: bool,
    /// An earlier wait has shown some of them, and could not move the read mark.
    has_shown: bool,
}

struct ClaimedMessages {
    claim: Claim,
    continued: ContinuedMessages,
    unread: UnreadKeys,
}

impl ChannelScan {
    pub fn new(channel: ChannelName) -> Self {
        Self {
            channel,
            was_seen: false,
            agent: None,
            read_mark: Cursor::default(),
            scanned_to: Cursor::default(),
            waiting_lock: None,
        }
    }

    /// Shows what is due, and marks it read. Returns the last message that it has shown.
    pub fn show_due(&mut self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<Option<Entry>> {
        let channel = cx.store.channel(&self.channel)?;
        let member = cx.member(&channel)?;
        self.was_seen = true;
        self.agent = if member.is_agent() {
            Some(member.clone())
        } else {
            None
        };

        let claimed = self.claim_due(cx, &channel, member)?;
        if self.waiting_lock.is_none() {
            let files = EngineFiles::new(cx.home.clone());
            self.waiting_lock = files.show_waiting(&self.channel, &member.handle);
        }
        let Some(mut claimed) = claimed else {
            // This lets a sink whose reader has gone end the wait.
            sink.confirm()?;
            return Ok(None);
        };

        let mut shown_to = self.scanned_to.clone();
        let last = claimed.show(cx, &self.channel, &mut shown_to, sink)?;
        sink.confirm()?;
        if let Some(until) = claimed.continued.until {
            self.update_record(cx, |record| record.continued = until);
        }
        self.mark_read(cx, member, claimed, &shown_to);
        Ok(last)
    }

    /// Moves the read mark to `to`. If it cannot move, the claim is kept on disk, so that no later
    /// wait shows the same messages again.
    fn mark_read(&self, cx: &Context<'_>, member: &Member, claimed: ClaimedMessages, to: &Cursor) {
        // The read mark must not pass what another wait may yet fail to print.
        if claimed.unread.has_pending {
            claimed.claim.keep();
            return;
        }
        let marked = cx
            .store
            .mark_read(&self.channel, member, &self.read_mark, to);
        if cx.home.or_report(marked).is_none() {
            claimed.claim.keep();
        } else if *to == claimed.unread.end {
            claimed.claim.forget_earlier();
        }
    }

    /// Finds what is due, and claims it. Returns `None` if there is nothing to show, and no reason
    /// to move the read mark.
    fn claim_due(
        &mut self,
        cx: &Context<'_>,
        channel: &Channel,
        member: &Member,
    ) -> Result<Option<ClaimedMessages>> {
        // While the channel's routing and limits cannot be read, nobody may be woken.
        if cx.store.require_valid_rules(&self.channel).is_err() {
            return Ok(None);
        }
        // The claims are read before the read mark, since a wait moves that before it gives up its
        // claim.
        let files = EngineFiles::new(cx.home.clone());
        let Some(mut claims) = files.claims(&self.channel, &member.handle)? else {
            return Ok(None);
        };
        let addressees = Addressees::in_context(cx, channel);
        let continued = self.find_continued(cx, &addressees, member, &claims)?;

        let read_mark = cx.store.cursor(&self.channel, member)?;
        // Another command has moved the mark, maybe backwards, so the scan starts again from there.
        if read_mark != self.read_mark {
            self.scanned_to = read_mark.clone();
            self.read_mark = read_mark;
        }
        let unread = self.find_unread(cx, channel, &addressees, member, &claims)?;

        // Even with nothing to show, the mark is moved past what an earlier wait has shown, or past
        // so many threads that scanning them again would be slow.
        let should_move_mark = !unread.has_pending && (unread.has_shown || unread.end.is_long());
        if unread.due.is_empty() && continued.until.is_none() && !should_move_mark {
            if !unread.has_pending {
                self.scanned_to = unread.end;
            }
            return Ok(None);
        }

        let mut keys = unread.due.clone();
        keys.extend(continued.entries.iter().map(Claims::key));
        Ok(Some(ClaimedMessages {
            claim: claims.claim(&keys)?,
            continued,
            unread,
        }))
    }

    fn find_unread(
        &self,
        cx: &Context<'_>,
        channel: &Channel,
        addressees: &Addressees<'_>,
        member: &Member,
        claims: &Claims,
    ) -> Result<UnreadKeys> {
        let mut unread = UnreadKeys::default();
        // An agent is shown a message only once the server has applied the limits to it. Otherwise
        // two scripts that answer each other would outrun the limits. After one timeout, this pass
        // waits for the server no more.
        let mut waits_for_server = member.is_agent();
        let mut visit = |entry: Entry| {
            let key = Claims::key(&entry);
            unread.seen.insert(key);
            if claims.is_pending(&entry) {
                unread.has_pending = true;
            } else if claims.was_shown(&entry) {
                unread.has_shown = true;
            } else if addressees.include(&entry, member)? {
                if waits_for_server
                    && let Some(author) = addressees.author_of(&entry.message.author)
                    && held::can_be_woken(cx, channel, author)
                {
                    let ledger = addressees.ledger();
                    waits_for_server =
                        held::await_decision(cx, ledger, &entry.conversation, &entry.place())?;
                }
                if !held::was_withheld(addressees, &entry, member)? {
                    unread.due.insert(key);
                }
            }
            Ok(ControlFlow::Continue(()))
        };

        let mut end = self.scanned_to.clone();
        cx.store
            .read_unwaited(&self.channel, &mut end, &mut visit)?;
        unread.end = end;
        Ok(unread)
    }

    fn find_continued(
        &self,
        cx: &Context<'_>,
        addressees: &Addressees<'_>,
        member: &Member,
        claims: &Claims,
    ) -> Result<ContinuedMessages> {
        // An agent's first wait makes its record.
        let since = self.update_record(cx, |_| {}).continued;
        let mut continued = ContinuedMessages::default();
        let is_script = member.is_agent() && !member.has_session();
        if !is_script {
            return Ok(continued);
        }

        let ledger = addressees.ledger();
        let wakes = ledger.continued_for(&self.channel, &member.handle, since)?;
        // Messages that were continued together share one time, and the record keeps only a time.
        // So each such group is shown whole or not at all.
        for release in wakes.chunk_by(|a, b| a.at == b.at) {
            let Some(entries) = self.messages_of(cx, release, claims)? else {
                break;
            };
            continued.entries.extend(entries);
            continued.until = Some(release[0].at);
        }
        Ok(continued)
    }

    /// The messages that were continued together. `None` if they must all stay due, because one is
    /// missing for now, or another wait may fail to print it.
    fn messages_of(
        &self,
        cx: &Context<'_>,
        release: &[Wake],
        claims: &Claims,
    ) -> Result<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        for wake in release {
            let at = Conversation::new(&self.channel, wake.question.file.clone());
            match cx.store.message(&at, &wake.question.id)? {
                Some(entry) if !claims.is_pending(&entry) => entries.push(entry),
                None if cx.store.was_deleted(&at, &wake.question.id) => {}
                _ => return Ok(None),
            }
        }
        Ok(Some(entries))
    }

    /// Applies `change` to the agent's record of its waits, and returns the result. A person has no
    /// record, and gets a fresh one that is not saved. A failure to save is ignored, so that
    /// waiting works in a home that we cannot write.
    fn update_record(&self, cx: &Context<'_>, change: impl FnOnce(&mut WaitRecord)) -> WaitRecord {
        let fresh = WaitRecord {
            continued: Timestamp::now(),
        };
        let Some(agent) = &self.agent else {
            return fresh;
        };
        let files = EngineFiles::new(cx.home.clone());
        let stored = files.wait_record(&self.channel, &agent.handle);
        let mut record = stored.clone().unwrap_or(fresh);
        change(&mut record);
        if stored.as_ref() != Some(&record) {
            let _ = files.save_wait_record(&self.channel, &agent.handle, &record);
        }
        record
    }
}

impl ClaimedMessages {
    /// Shows the continued messages, and then the due ones until the sink is full. Moves `cursor`
    /// as far as the read mark may go, and returns the last message that was shown.
    fn show(
        &mut self,
        cx: &Context<'_>,
        channel: &ChannelName,
        cursor: &mut Cursor,
        sink: &mut dyn Sink,
    ) -> Result<Option<Entry>> {
        for entry in &self.continued.entries {
            sink.show(entry)?;
        }
        let mut last = self.continued.entries.pop();

        let due = &mut self.unread.due;
        let mut is_full = false;
        if !due.is_empty() {
            cx.store.read_unwaited(channel, cursor, &mut |entry| {
                let key = Claims::key(&entry);
                is_full = due.contains(&key) && !sink.has_room(&entry);
                // A message that has come since the claim may be due too, and so must stay unread.
                let is_newer = !self.unread.seen.contains(&key);
                if is_full || is_newer || due.is_empty() {
                    return Ok(ControlFlow::Break(()));
                }
                if due.remove(&key) {
                    sink.show(&entry)?;
                    self.claim.note_shown(&entry);
                    last = Some(entry);
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }

        if is_full {
            sink.preface(Preface::Left(due.len() as u64))?;
        }
        if due.is_empty() {
            *cursor = self.unread.end.clone();
        }
        Ok(last)
    }
}
