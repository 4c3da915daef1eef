//! Waiting until something is addressed to the caller.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::absence;
use super::alarm::Alarm;
use super::wait_scan::ChannelScan;
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::{Paged, Sink};
use crate::protocol::{ChannelName, Entry, Member};
use crate::store::{EngineFiles, Taken};
use crate::{Error, Result};

/// Shows what is addressed to the caller and unread, once there is any, and marks it read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// With none, it waits in all of the caller's channels.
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
        let mut scans = Vec::new();
        loop {
            let channels = match &self.channel {
                Some(name) => vec![name.clone()],
                None => own_channels(cx, &scans)?,
            };
            keep_one_scan_each(&mut scans, channels);

            let mut last_shown = None;
            for scan in &mut scans {
                let shown = alarm.within(|| scan.show_due(cx, sink));
                let shown = absence::unless_away(cx.store, &scan.channel, scan.was_seen, shown)?;
                if let Some(entry) = shown.flatten() {
                    last_shown = Some((entry, scan.agent.clone()));
                }
            }
            if let Some((entry, agent)) = last_shown {
                if let Some(agent) = agent {
                    record_taken(cx, &agent, &entry);
                }
                return Ok(());
            }

            if !alarm.sleep() {
                let message = "timed out: nothing was addressed to you";
                return Err(Error::new(Kind::TimedOut, message));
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

/// Makes `scans` match `channels`, as the caller joins and leaves channels during the wait. A scan
/// that stays keeps its progress.
fn keep_one_scan_each(scans: &mut Vec<ChannelScan>, channels: Vec<ChannelName>) {
    scans.retain(|scan| channels.contains(&scan.channel));
    for channel in channels {
        if !scans.iter().any(|scan| scan.channel == channel) {
            scans.push(ChannelScan::new(channel));
        }
    }
}

/// Records the last message that the agent was shown. The server counts the agent's next posts as
/// part of that message's round.
fn record_taken(cx: &Context<'_>, agent: &Member, entry: &Entry) {
    let taken = Taken {
        channel: entry.conversation.channel.clone(),
        place: entry.place(),
        at: Timestamp::now(),
    };
    let _ = EngineFiles::new(cx.home.clone()).save_taken(agent, &taken);
}

/// The caller's channels, including any that was being scanned and is missing only for now.
fn own_channels(cx: &Context<'_>, scans: &[ChannelScan]) -> Result<Vec<ChannelName>> {
    let existing = cx.channels()?;
    let mut names = existing.clone();
    names.retain(|name| {
        let channel = cx.store.channel(name);
        channel.is_ok_and(|channel| cx.member(&channel).is_ok())
    });
    let was_seen = true;
    for scan in scans {
        if !existing.contains(&scan.channel) && cx.store.may_return(&scan.channel, was_seen) {
            names.push(scan.channel.clone());
        }
    }

    if names.is_empty() {
        return Err(Error::refused("you are a member of no channel")
            .hint("join one: desk members add CHANNEL NAME"));
    }
    Ok(names)
}
