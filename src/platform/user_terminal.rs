//! Reads lines from the user's terminal. A read can be cancelled without losing a line.

use std::io::{self, IsTerminal};

use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe::Receiver;

use super::system;

pub struct Tty(Receiver);

impl Tty {
    /// `None` unless a person can see stderr and answer. Needs a tokio runtime.
    pub fn open() -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let terminal = rustix::fs::open(system::own_terminal()?, flags, Mode::empty()).ok()?;

        // The kernel stops a background job that reads its terminal, so only a foreground job asks.
        let foreground_group = rustix::termios::tcgetpgrp(&terminal).ok()?;
        if foreground_group != rustix::process::getpgrp() {
            return None;
        }
        Receiver::from_owned_fd_unchecked(terminal).ok().map(Self)
    }

    /// Reads a line without waiting. Returns `None` at Ctrl-D, and fails with `WouldBlock` if no
    /// whole line has been typed.
    fn try_line(&self) -> io::Result<Option<String>> {
        let mut bytes = [0; 4096];
        let count = rustix::io::read(&self.0, &mut bytes)?;
        if count == 0 {
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&bytes[..count]);
        Ok(Some(line.trim_end().to_owned()))
    }

    /// Reads a line. Returns `None` at Ctrl-D.
    pub async fn line(&self) -> Option<String> {
        loop {
            self.0.readable().await.ok()?;
            match self.0.try_io(|| self.try_line()) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                line => return line.ok()?,
            }
        }
    }

    /// Returns the whole lines that the user has already typed.
    pub fn typed_ahead(&self) -> Vec<String> {
        std::iter::from_fn(|| self.try_line().ok()?).collect()
    }
}

/// Whether stdout and stderr go to the same place.
pub fn outputs_share_a_file() -> bool {
    let identity = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    rustix::fs::fstat(io::stdout()).map(identity) == rustix::fs::fstat(io::stderr()).map(identity)
}

/// Whether stdout is a terminal that knows its width. One that `script` makes in CI does not.
pub fn has_width() -> bool {
    rustix::termios::tcgetwinsize(io::stdout()).is_ok_and(|size| size.ws_col > 0)
}
