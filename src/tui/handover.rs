//! Tells other threads when a child program, such as an editor, has the terminal.
//!
//! The main thread waits for that program, and so handles no updates until it ends.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

static CHILD_HAS_TERMINAL: AtomicBool = AtomicBool::new(false);

/// Ctrl-C signals the chat as well as the child, and the chat's handler may run after the child has
/// ended. So after a child fails, the flag stays set this long, or that handler would quit the
/// chat.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

pub fn child_has_terminal() -> bool {
    CHILD_HAS_TERMINAL.load(Ordering::Relaxed)
}

/// Runs a program on our terminal, and waits for it to end.
pub fn run_child(command: &mut Command) -> io::Result<ExitStatus> {
    CHILD_HAS_TERMINAL.store(true, Ordering::Relaxed);
    let status = command.status();
    if !status.as_ref().is_ok_and(ExitStatus::success) {
        std::thread::sleep(SIGNAL_LAG);
    }
    CHILD_HAS_TERMINAL.store(false, Ordering::Relaxed);
    status
}
