//! Looks at the other ends of stdin and stdout.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Waits until stdin has bytes or has ended. Returns false if neither happens within `patience`.
pub fn await_input(patience: Duration) -> bool {
    let timeout = Timespec::try_from(patience).ok();
    await_events(io::stdin(), PollFlags::IN, timeout.as_ref()) != Ok(PollFlags::empty())
}

/// Blocks until nobody reads stdout any more. Returns false at once if the system cannot tell.
pub fn await_closed_output() -> bool {
    // Linux reports a closed pipe whichever events are asked for, and macOS only if one is.
    let events = await_events(io::stdout(), PollFlags::HUP, None);
    events.is_ok_and(|events| events.intersects(PollFlags::HUP | PollFlags::ERR))
}

fn await_events(
    file: impl AsFd,
    wanted: PollFlags,
    timeout: Option<&Timespec>,
) -> Result<PollFlags, Errno> {
    let mut files = [PollFd::new(&file, wanted)];
    rustix::io::retry_on_intr(|| poll(&mut files, timeout))?;
    Ok(files[0].revents())
}
