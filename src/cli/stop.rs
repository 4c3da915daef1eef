//! `desk stop`

use super::args::SessionList;
use super::invocation::Invocation;
use super::output;
use crate::Result;
use crate::ops::StopSessions;

/// Interrupt what sessions are doing, and pause them until desk resume
///
/// A headless agent's turn is cancelled, and a command is ended. In a terminal, Esc is pressed if
/// that is safe. Messages are still queued meanwhile.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    sessions: SessionList,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let halts = cx.call(StopSessions(self.sessions.into()))?;
        for halt in &halts {
            let name = &halt.name;
            let done = if halt.interrupted {
                "interrupted and paused"
            } else {
                "paused"
            };
            cx.out.result(halt, format_args!("{done} {name}"))?;
            if let Some(reason) = &halt.reason {
                cx.out.flush()?;
                output::warning(&format!("if {name} is in a turn, that goes on: {reason}"));
            }
        }
        if halts.is_empty() {
            output::hint("there is no session to stop");
        }
        Ok(())
    }
}
