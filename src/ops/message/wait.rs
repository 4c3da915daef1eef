//! Waiting until something is addressed to the caller.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::alarm::Alarm;
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::ChannelName;
use crate::protocol::queries::Preface;
use crate::store::Cursor;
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
                    lookouts.push(Lookout {
                        channel,
                        stored: Cursor::default(),
                        looked: Cursor::default(),
                    });
                }
            }
            let mut found = false;
            for lookout in &mut lookouts {
                found |= lookout.look(cx, sink)?;
            }
            if found {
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

fn own_channels(cx: &Context<'_>) -> Result<Vec<ChannelName>> {
    let mut names = cx.channels()?;
    names.retain(|name| cx.store.channel(name).is_ok_and(|channel| cx.member(&channel).is_ok()));
    if names.is_empty() {
        return Err(Error::refused("you are a member of no channel")
            .hint("join one: desk members add CHANNEL NAME"));
    }
    Ok(names)
}

/// How far one channel has been looked through, with nothing found.
struct Lookout {
    channel: ChannelName,
    stored: Cursor,
    looked: Cursor,
}

impl Lookout {
    /// Returns whether it showed anything.
    fn look(&mut self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<bool> {
        let channel = cx.store.channel(&self.channel)?;
        let member = cx.member(&channel)?;
        let ledger = cx.home.ledger(&self.channel)?;
        let addressees = Addressees::new(cx.home, cx.parts, &channel);
        let _turn = cx.home.lock_waiting(&self.channel, member);
        let (stored, mut found) = (cx.store.cursor(&self.channel, member)?, false);
        if stored != self.stored {
            (self.looked, self.stored) = (stored.clone(), stored);
        }
        let mut is_full = false;
        cx.store.read_unwaited(&self.channel, &mut self.looked, &mut |entry| {
            if !addressees.include(&ledger, &entry, member)? {
                return Ok(ControlFlow::Continue(()));
            }
            is_full = !sink.has_room(&entry);
            if is_full {
                return Ok(ControlFlow::Break(()));
            }
            found = true;
            sink.show(&entry).map(ControlFlow::Continue)
        })?;
        if is_full {
            let mut left = 0;
            cx.store.read_unwaited(&self.channel, &mut self.looked.clone(), &mut |entry| {
                left += u64::from(addressees.include(&ledger, &entry, member)?);
                Ok(ControlFlow::Continue(()))
            })?;
            sink.preface(Preface::Left(left))?;
        }
        // Also when nothing was found, so that a sink whose reader has gone can end the wait.
        sink.confirm()?;
        if found {
            cx.home.or_report(cx.store.mark_read(
                &self.channel,
                member,
                &self.stored,
                &self.looked,
            ));
        }
        Ok(found)
    }
}
