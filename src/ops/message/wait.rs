//! Waiting until something is addressed to the caller.

use jiff::Timestamp;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::absence;
use super::addressees::Addressees;
use super::alarm::Alarm;
use super::held;
use crate::error::Kind;
use crate::fs::lock::Lock;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::Channel;
use crate::protocol::ChannelName;
use crate::protocol::Place;
use crate::protocol::api::queries::Preface;
use crate::protocol::{Conversation, Entry, Member};
use crate::store::Cursor;
use crate::store::Taken;
use crate::store::ledger::WakeState;
use crate::store::{Claim, Claims};
use crate::store::{EngineFiles, WaitRecord};
use crate::{Error, Result};

/// Shows what is addressed to the caller and unread, once there is any, and marks it read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// With none, in all of the caller's channels.
    pub channel: Option<ChannelName>,
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub paged: bool,
}

impl Stream for Wait {
    fn channels(&self) -> Vec<&ChannelName> {
        self.channel.iter().collect()
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let sink: &mut dyn Sink = if self.paged {
            &mut Paged::new(sink)
        } else {
            sink
        };
        let alarm = Alarm::new(cx.store, self.channel.as_ref(), self.timeout);
        let mut lookouts: Vec<ScanPosition> = Vec::new();
        loop {
            let channels = match &self.channel {
                Some(name) => vec![name.clone()],
                None => own_channels(cx, &lookouts)?,
            };
            lookouts.retain(|lookout| channels.contains(&lookout.channel));
            for channel in channels {
                if lookouts.iter().all(|lookout| lookout.channel != channel) {
                    lookouts.push(ScanPosition::new(channel));
                }
            }
            let mut taken = None;
            for lookout in &mut lookouts {
                let found = alarm.within(|| lookout.look(cx, sink));
                let found = absence::outlast(cx.store, &lookout.channel, lookout.was_seen, found)?;
                taken = found
                    .flatten()
                    .map(|entry| (entry, lookout.waiter.clone()))
                    .or(taken);
            }
            if let Some((entry, waiter)) = taken {
                waiter.inspect(|waiter| remember(cx, waiter, &entry));
                return Ok(());
            }
            if !alarm.sleep() {
                return Err(Error::new(
                    Kind::TimedOut,
                    "timed out: nothing was addressed to you",
                ));
            }
        }
    }

    fn resumed(&self, elapsed: Duration) -> Option<Self> {
        let timeout = self.timeout.map(|timeout| timeout.saturating_sub(elapsed));
        Some(Self {
            timeout,
            ..self.clone()
        })
    }
}

/// Tells the server which round the member's next posts continue.
fn remember(cx: &Context<'_>, waiter: &Member, entry: &Entry) {
    let channel = entry.conversation.channel.clone();
    let taken = Taken {
        channel,
        place: entry.place(),
        at: Timestamp::now(),
    };
    let _ = EngineFiles::new(cx.home.clone()).save_taken(waiter, &taken);
}

fn own_channels(cx: &Context<'_>, known: &[ScanPosition]) -> Result<Vec<ChannelName>> {
    let mut names = cx.channels()?;
    let missing = known
        .iter()
        .map(|it| it.channel.clone())
        .filter(|name| !names.contains(name));
    let away = Vec::from_iter(missing.filter(|name| cx.store.may_return(name, true)));
    names.retain(|name| {
        cx.store
            .channel(name)
            .is_ok_and(|channel| cx.member(&channel).is_ok())
    });
    names.extend(away);
    if names.is_empty() {
        return Err(Error::refused("you are a member of no channel")
            .hint("join one: desk members add CHANNEL NAME"));
    }
    Ok(names)
}

/// Whether a limit has kept `wait` from showing a message in its turn. A script gets one that has been
/// continued out of turn, and a session gets a notice of it.
pub fn was_withheld(addressees: &Addressees<'_>, entry: &Entry, member: &Member) -> Result<bool> {
    if !member.is_agent() {
        return Ok(false);
    }
    let wake =
        addressees
            .ledger()
            .wake_of(&entry.conversation.channel, &entry.place(), &member.handle)?;
    Ok(wake.is_some_and(|wake| match wake.state {
        WakeState::Held | WakeState::Dropped => true,
        _ => wake.held_by.is_some() && wake.session.is_none(),
    }))
}

/// How far one channel has been looked through, with nothing found.
struct ScanPosition {
    channel: ChannelName,
    was_seen: bool,
    stored: Cursor,
    looked: Cursor,
    /// Who is waiting, unless that is a person.
    waiter: Option<Member>,
    /// Shows in `desk status` that the member is waiting.
    sign: Option<Lock>,
}

impl ScanPosition {
    fn new(channel: ChannelName) -> Self {
        Self {
            channel,
            was_seen: false,
            stored: Cursor::default(),
            looked: Cursor::default(),
            waiter: None,
            sign: None,
        }
    }

    /// Changes the member's record. Waiting works in a home that we cannot write.
    fn update(&self, cx: &Context<'_>, change: impl FnOnce(&mut WaitRecord)) -> WaitRecord {
        let files = EngineFiles::new(cx.home.clone());
        let fresh = WaitRecord {
            continued: Timestamp::now(),
        };
        let Some(Member { handle: waiter, .. }) = &self.waiter else {
            return fresh;
        };
        let stored = files.wait_record(&self.channel, waiter);
        let mut record = stored.clone().unwrap_or(fresh);
        change(&mut record);
        if stored.as_ref() != Some(&record) {
            let _ = files.save_wait_record(&self.channel, waiter, &record);
        }
        record
    }

    /// The hand-offs to a script that a person has continued since its last wait, and the time of the last.
    fn continued(
        &self,
        cx: &Context<'_>,
        addressees: &Addressees<'_>,
        member: &Member,
        claims: &Claims,
    ) -> Result<(Vec<Entry>, Option<Timestamp>)> {
        let since = self.update(cx, |_| {}).continued;
        let mut entries = Vec::new();
        let mut last = None;
        let is_script = member.is_agent() && !member.has_session();
        let continued = || {
            addressees
                .ledger()
                .continued_for(&self.channel, &member.handle, since)
        };
        let wakes = is_script.then(continued).transpose()?.unwrap_or_default();
        'releases: for release in wakes.chunk_by(|a, b| a.at == b.at) {
            let mut found = Vec::new();
            for Place { file, id } in release.iter().map(|wake| &wake.question) {
                let at = Conversation::new(&self.channel, file.clone());
                // One that is away, or that another wait may fail to print, must stay due.
                match cx.store.message(&at, id)? {
                    Some(entry) if !claims.is_pending(&entry) => found.push(entry),
                    None if cx.store.was_deleted(&at, id) => {}
                    _ => break 'releases,
                }
            }
            entries.append(&mut found);
            last = Some(release[0].at);
        }
        Ok((entries, last))
    }

    /// Finds what is due, and claims it.
    fn gather(
        &mut self,
        cx: &Context<'_>,
        channel: &Channel,
        member: &Member,
    ) -> Result<Option<ClaimedMessages>> {
        // The claims are read before the cursor, since a wait moves that before it gives up its claim.
        let Some(mut claims) =
            EngineFiles::new(cx.home.clone()).claims(&self.channel, &member.handle)?
        else {
            return Ok(None);
        };
        let addressees = Addressees::in_context(cx, channel);
        let (continued, continued_until) = self.continued(cx, &addressees, member, &claims)?;
        let stored = cx.store.cursor(&self.channel, member)?;
        if stored != self.stored {
            (self.looked, self.stored) = (stored.clone(), stored);
        }
        let mut end = self.looked.clone();
        let mut due = HashSet::new();
        let mut passed = HashSet::new();
        let mut is_patient = member.is_agent();
        let mut is_blocked = false;
        let mut has_passed_shown = false;
        cx.store
            .read_unwaited(&self.channel, &mut end, &mut |entry| {
                passed.insert(Claims::key(&entry));
                if claims.is_pending(&entry) {
                    is_blocked = true;
                } else if claims.was_shown(&entry) {
                    has_passed_shown = true;
                } else if addressees.include(&entry, member)? {
                    let author = addressees.author_of(&entry.message.author);
                    // Without the server's word, two scripts that answer each other would outrun their limit.
                    if is_patient
                        && author.is_some_and(|author| held::can_be_woken(cx, channel, author))
                    {
                        is_patient = held::await_decision(
                            cx,
                            addressees.ledger(),
                            &entry.conversation,
                            &entry.place(),
                        )?;
                    }
                    if !was_withheld(&addressees, &entry, member)? {
                        due.insert(Claims::key(&entry));
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
        let is_worth_storing = !is_blocked && (has_passed_shown || end.is_long());
        if due.is_empty() && continued_until.is_none() && !is_worth_storing {
            if !is_blocked {
                self.looked = end;
            }
            return Ok(None);
        }
        let all = due
            .iter()
            .copied()
            .chain(continued.iter().map(Claims::key))
            .collect();
        Ok(Some(ClaimedMessages {
            claim: claims.claim(&all)?,
            continued,
            continued_until,
            due,
            end,
            passed,
            is_blocked,
        }))
    }

    /// Returns the last message that it showed.
    fn look(&mut self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<Option<Entry>> {
        let channel = cx.store.channel(&self.channel)?;
        let member = cx.member(&channel)?;
        self.was_seen = true;
        self.waiter = member.is_agent().then(|| member.clone());
        let batch = match cx.store.require_rules(&self.channel) {
            Ok(()) => self.gather(cx, &channel, member)?,
            Err(_) => None,
        };
        if self.sign.is_none() {
            self.sign =
                EngineFiles::new(cx.home.clone()).show_waiting(&self.channel, &member.handle);
        }
        // With nothing found too, so that a sink whose reader has gone can end the wait.
        let Some(mut batch) = batch else {
            return sink.confirm().map(|()| None);
        };
        let (last, reached) = batch.show(cx, &self.channel, self.looked.clone(), sink)?;
        sink.confirm()?;
        if let Some(at) = batch.continued_until {
            self.update(cx, |record| record.continued = at);
        }
        // The cursor must not pass what another wait may yet fail to print.
        let mark = || {
            cx.home.or_report(
                cx.store
                    .mark_read(&self.channel, member, &self.stored, &reached),
            )
        };
        if batch.is_blocked || mark().is_none() {
            batch.claim.keep();
        } else if reached == batch.end {
            batch.claim.forget_earlier();
        }
        Ok(last)
    }
}

/// What one wait has claimed.
struct ClaimedMessages {
    claim: Claim,
    continued: Vec<Entry>,
    continued_until: Option<Timestamp>,
    /// The keys of the messages that are due, and a cursor that is past them all.
    due: HashSet<u64>,
    end: Cursor,
    /// The keys of all messages up to there.
    passed: HashSet<u64>,
    /// Another wait is still printing messages that stand among these.
    is_blocked: bool,
}

impl ClaimedMessages {
    /// Returns the last message that was shown, and how far the cursor may move.
    fn show(
        &mut self,
        cx: &Context<'_>,
        channel: &ChannelName,
        start: Cursor,
        sink: &mut dyn Sink,
    ) -> Result<(Option<Entry>, Cursor)> {
        self.continued
            .iter()
            .try_for_each(|entry| sink.show(entry))?;
        let mut last = self.continued.pop();
        let mut is_full = false;
        let mut reached = start;
        let Self {
            claim, due, passed, ..
        } = self;
        // Only keys were kept, since there may be more messages than fit in memory.
        if !due.is_empty() {
            cx.store
                .read_unwaited(channel, &mut reached, &mut |entry| {
                    let key = Claims::key(&entry);
                    is_full = due.contains(&key) && !sink.has_room(&entry);
                    if is_full || due.is_empty() {
                        return Ok(ControlFlow::Break(()));
                    } else if due.remove(&key) {
                        sink.show(&entry)?;
                        claim.note_shown(&entry);
                        last = Some(entry);
                    } else if !passed.contains(&key) {
                        // It has come since the claim, and may be due too.
                        return Ok(ControlFlow::Break(()));
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
        }
        if is_full {
            sink.preface(Preface::Left(due.len() as u64))?;
        }
        Ok((
            last,
            if due.is_empty() {
                self.end.clone()
            } else {
                reached
            },
        ))
    }
}
