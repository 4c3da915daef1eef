//! Waiting until something is addressed to the caller.

use jiff::Timestamp;
use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::alarm::Alarm;
use super::held;
use crate::error::Kind;
use crate::fs::lock::Lock;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::ChannelName;
use crate::protocol::queries::Preface;
use crate::protocol::{Conversation, Entry, Member};
use crate::store::Cursor;
use crate::store::Taken;
use crate::store::ledger::WakeState;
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
        let sink: &mut dyn Sink = if self.paged { &mut Paged::new(sink) } else { sink };
        let alarm = Alarm::new(cx.store, self.channel.as_ref(), self.timeout);
        let mut lookouts: Vec<Lookout> = Vec::new();
        loop {
            let channels = match &self.channel {
                Some(name) => vec![name.clone()],
                None => own_channels(cx)?,
            };
            lookouts.retain(|lookout| channels.contains(&lookout.channel));
            for channel in channels {
                if lookouts.iter().all(|lookout| lookout.channel != channel) {
                    lookouts.push(Lookout::new(channel));
                }
            }
            let mut taken = None;
            for lookout in &mut lookouts {
                taken =
                    lookout.look(cx, sink)?.map(|entry| (entry, lookout.waiter.clone())).or(taken);
            }
            if let Some((entry, waiter)) = taken {
                waiter.inspect(|waiter| remember(cx, waiter, &entry));
                return Ok(());
            }
            if !alarm.sleep() {
                return Err(Error::new(Kind::TimedOut, "timed out: nothing was addressed to you"));
            }
        }
    }

    fn resumed(&self, elapsed: Duration) -> Option<Self> {
        let timeout = self.timeout.map(|timeout| timeout.saturating_sub(elapsed));
        Some(Self { timeout, ..self.clone() })
    }
}

/// Tells the server which round the member's next posts continue.
fn remember(cx: &Context<'_>, waiter: &Member, entry: &Entry) {
    let channel = entry.conversation.channel.clone();
    let taken = Taken { channel, place: entry.place(), at: Timestamp::now() };
    let _ = EngineFiles::new(cx.home.clone()).save_taken(waiter, &taken);
}

fn own_channels(cx: &Context<'_>) -> Result<Vec<ChannelName>> {
    let mut names = cx.channels()?;
    names.retain(|name| cx.store.channel(name).is_ok_and(|channel| cx.member(&channel).is_ok()));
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
        addressees.ledger().wake_of(&entry.conversation.channel, &entry.place(), &member.handle)?;
    Ok(wake.is_some_and(|wake| match wake.state {
        WakeState::Held | WakeState::Dropped => true,
        _ => wake.held_by.is_some() && wake.session.is_none(),
    }))
}

/// How far one channel has been looked through, with nothing found.
struct Lookout {
    channel: ChannelName,
    stored: Cursor,
    looked: Cursor,
    /// Who is waiting, unless that is a person.
    waiter: Option<Member>,
    /// Shows in `desk status` that the member is waiting.
    sign: Option<Lock>,
}

impl Lookout {
    fn new(channel: ChannelName) -> Self {
        Self {
            channel,
            stored: Cursor::default(),
            looked: Cursor::default(),
            waiter: None,
            sign: None,
        }
    }

    /// Changes the member's record. Waiting works in a home that we cannot write.
    fn update(&self, cx: &Context<'_>, change: impl FnOnce(&mut WaitRecord)) -> WaitRecord {
        let (files, fresh) =
            (EngineFiles::new(cx.home.clone()), WaitRecord { continued: Timestamp::now() });
        let Some(Member { handle: waiter, .. }) = &self.waiter else { return fresh };
        let stored = files.wait_record(&self.channel, waiter);
        let mut record = stored.clone().unwrap_or(fresh);
        change(&mut record);
        if stored.as_ref() != Some(&record) {
            let _ = files.save_wait_record(&self.channel, waiter, &record);
        }
        record
    }

    /// Returns the last message that it showed.
    fn look(&mut self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<Option<Entry>> {
        let channel = cx.store.channel(&self.channel)?;
        let member = cx.member(&channel)?;
        let addressees = Addressees::new(cx.home, cx.parts, &channel);
        let _turn = cx.home.lock_waiting(&self.channel, member);
        self.waiter = member.is_agent().then(|| member.clone());
        let since = self.update(cx, |_| {}).continued;
        if self.sign.is_none() {
            self.sign =
                EngineFiles::new(cx.home.clone()).show_waiting(&self.channel, &member.handle);
        }
        let (mut last, mut continued) = (None, None);
        if member.is_agent() && !member.has_session() {
            for wake in addressees.ledger().continued_for(&self.channel, &member.handle, since)? {
                let at = Conversation::new(&self.channel, wake.question.file);
                continued = Some(wake.at);
                if let Some(entry) = cx.store.message(&at, &wake.question.id)? {
                    sink.show(last.insert(entry))?;
                }
            }
        }
        let stored = cx.store.cursor(&self.channel, member)?;
        if stored != self.stored {
            (self.looked, self.stored) = (stored.clone(), stored);
        }
        let mut is_patient = member.is_agent();
        let mut is_due = |entry: &Entry| -> Result<bool> {
            if !addressees.include(entry, member)? {
                return Ok(false);
            }
            let author = addressees.author_of(&entry.message.author);
            // Without the server's word, two scripts that answer each other would outrun their limit.
            if is_patient && author.is_some_and(|author| held::can_be_woken(cx, &channel, author)) {
                is_patient = held::await_decision(
                    cx,
                    addressees.ledger(),
                    &entry.conversation,
                    &entry.place(),
                )?;
            }
            Ok(!was_withheld(&addressees, entry, member)?)
        };
        let mut is_full = false;
        cx.store.read_unwaited(&self.channel, &mut self.looked, &mut |entry| {
            if !is_due(&entry)? {
                return Ok(ControlFlow::Continue(()));
            }
            is_full = !sink.has_room(&entry);
            if is_full {
                return Ok(ControlFlow::Break(()));
            }
            sink.show(last.insert(entry)).map(ControlFlow::Continue)
        })?;
        if is_full {
            let mut left = 0;
            cx.store.read_unwaited(&self.channel, &mut self.looked.clone(), &mut |entry| {
                left += u64::from(is_due(&entry)?);
                Ok(ControlFlow::Continue(()))
            })?;
            sink.preface(Preface::Left(left))?;
        }
        // Also when nothing was found, so that a sink whose reader has gone can end the wait.
        sink.confirm()?;
        if let Some(at) = continued {
            self.update(cx, |record| record.continued = at);
        }
        if last.is_some() {
            cx.home.or_report(cx.store.mark_read(
                &self.channel,
                member,
                &self.stored,
                &self.looked,
            ));
        }
        Ok(last)
    }
}
