//! Blocking until something is addressed to a member.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::addressees::Addressees;
use super::reader::{Paged, Sink};
use crate::error::Kind;
use crate::ops::access::Scope;
use crate::ops::identity;
use crate::protocol::ChannelName;
use crate::protocol::queries::{Preface, Wait};
use crate::protocol::wire::Identity;
use crate::store::{Change, Cursor, Disk, Store, Watch};
use crate::{Error, Result};

/// File events are only hints, so a waiter also looks this often.
const SWEEP: Duration = Duration::from_secs(2);

/// Sleeps until a file changes. Make it before the first look, so that nothing falls in between.
pub struct Alarm {
    changes: Receiver<Change>,
    deadline: Option<Instant>,
    _watch: Watch,
}

impl Alarm {
    pub fn new(disk: &Disk, channel: Option<&ChannelName>, timeout: Option<Duration>) -> Self {
        let (hints, changes) = mpsc::channel();
        let on_change = Box::new(move |change| drop(hints.send(change)));
        let _watch = match channel {
            Some(channel) => disk.watch_channel(channel, on_change),
            None => disk.watch(on_change),
        };
        Self {
            changes,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            _watch,
        }
    }

    /// False once the time is up.
    pub fn sleep(&self) -> bool {
        let left = self.deadline.map_or(SWEEP, |at| at.saturating_duration_since(Instant::now()));
        let _ = self.changes.recv_timeout(left.min(SWEEP));
        self.changes.try_iter().for_each(drop);
        !left.is_zero()
    }
}

/// How far one channel has been looked through, with nothing found.
struct Vigil {
    channel: ChannelName,
    stored: Cursor,
    looked: Cursor,
}

impl Vigil {
    /// Returns whether it showed anything.
    fn look(&mut self, disk: &Disk, identity: &Identity, sink: &mut dyn Sink) -> Result<bool> {
        let addressees = Addressees::new(disk, disk.channel(&self.channel)?)?;
        let member = identity::resolve(&addressees.channel, identity)?;
        let _turn = disk.lock_waiting(&self.channel, member);
        let (stored, mut found) = (disk.cursor(&self.channel, member)?, false);
        if stored != self.stored {
            (self.looked, self.stored) = (stored.clone(), stored);
        }
        let mut is_full = false;
        disk.read_unwaited(&self.channel, &mut self.looked, &mut |entry| {
            if !addressees.of(&entry)?.contains(&member) {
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
            disk.read_unwaited(&self.channel, &mut self.looked.clone(), &mut |entry| {
                left += u64::from(addressees.of(&entry)?.contains(&member));
                Ok(ControlFlow::Continue(()))
            })?;
            sink.preface(Preface::Left(left))?;
        }
        // Also when nothing was found, so that a sink whose reader has gone can end the wait.
        sink.flush()?;
        if found {
            disk.home().or_report(disk.mark_read(
                &self.channel,
                member,
                &self.stored,
                &self.looked,
            ));
        }
        Ok(found)
    }
}

/// Shows what is addressed to the member and unread, once there is any. With no channel, in all of
/// its channels.
pub fn wait(
    disk: &Disk,
    scope: &Scope,
    Wait { channel: only, identity, timeout, paged }: &Wait,
    sink: &mut dyn Sink,
) -> Result<()> {
    let sink: &mut dyn Sink = if *paged { &mut Paged::new(sink) } else { sink };
    let (alarm, mut vigils) = (Alarm::new(disk, only.as_ref(), *timeout), Vec::<Vigil>::new());
    loop {
        let channels = match only {
            Some(name) => scope.require(disk, name).map(|()| vec![name.clone()])?,
            None => identity::channels(disk, identity)?
                .into_iter()
                .filter(|name| scope.require(disk, name).is_ok())
                .collect(),
        };
        vigils.retain(|vigil| channels.contains(&vigil.channel));
        for channel in channels {
            if vigils.iter().all(|vigil| vigil.channel != channel) {
                vigils.push(Vigil {
                    channel,
                    stored: Cursor::default(),
                    looked: Cursor::default(),
                });
            }
        }
        if vigils.is_empty() {
            return Err(Error::refused("you are a member of no channel")
                .hint("join one: desk members add CHANNEL NAME"));
        }
        let mut found = false;
        for vigil in &mut vigils {
            found |= vigil.look(disk, identity, sink)?;
        }
        if found {
            return Ok(());
        }
        if !alarm.sleep() {
            return Err(Error::new(Kind::TimedOut, "timed out: nothing was addressed to you"));
        }
    }
}
