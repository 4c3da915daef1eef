//! `desk hook`, which a terminal program runs as a hook under `desk run`.
//!
//! The program writes the hook's event to stdin as JSON. By default this command then waits for a
//! prompt for the session, and wakes the model with it. With `--report` it only records the event.

use std::io::Write;

use super::invocation::Invocation;
use crate::Result;
use crate::ops::{AwaitPrompt, ReportHook};
use crate::protocol::SessionName;
use crate::terminal::hooks::HookEvent;

/// The exit code with which a hook hands its stderr to the model.
const WAKE_EXIT_CODE: i32 = 2;

/// Wait for one prompt, and hand it to the program
#[derive(Debug, clap::Args)]
pub struct Args {
    session: SessionName,

    /// Instead of waiting, record the event on stdin and reply to it
    #[arg(long)]
    report: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let event = read_event();
        if self.report {
            let session = self.session;
            if let Some(reply) = cx.call(ReportHook { session, event })? {
                cx.out.json(&reply)?;
            }
            return Ok(());
        }

        // A prompt is meant for the session's main agent, so a subagent's hook must not take it.
        let is_from_subagent = event.agent_id.is_some();
        if !is_from_subagent && let Some(prompt) = cx.call(AwaitPrompt(self.session))? {
            let _ = writeln!(std::io::stderr(), "{prompt}");
            std::process::exit(WAKE_EXIT_CODE);
        }
        Ok(())
    }
}

/// Reads one event from stdin, without waiting for stdin to close. A bad event counts as empty.
fn read_event() -> HookEvent {
    let mut events = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter();
    match events.next() {
        Some(Ok(event)) => event,
        _ => HookEvent::default(),
    }
}
