//! What the kernel knows about a pane's terminal device.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{LocalModes, SpecialCodeIndex, tcgetattr};

/// The settings of a terminal in which the kernel collects a line before the program gets it.
#[derive(Clone, Copy, Debug)]
pub struct LineMode {
    pub echoes: bool,
    /// The key that hands the program the line so far, without ending it. It is usually Ctrl-D.
    pub flush_key: char,
}

fn open(tty: &Path) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(tty, flags, Mode::empty()).ok()
}

/// `None` if the program reads single keys, as full-screen programs do.
pub fn line_mode(tty: &Path) -> Option<LineMode> {
    let modes = tcgetattr(open(tty)?).ok()?;
    if !modes.local_modes.contains(LocalModes::ICANON) {
        return None;
    }
    Some(LineMode {
        echoes: modes.local_modes.contains(LocalModes::ECHO),
        flush_key: modes.special_codes[SpecialCodeIndex::VEOF].into(),
    })
}

/// Whether input waits that the program has not read yet.
pub fn has_unread_input(tty: &Path) -> bool {
    open(tty)
        .and_then(|tty| rustix::io::ioctl_fionread(tty).ok())
        .is_some_and(|bytes| bytes > 0)
}
