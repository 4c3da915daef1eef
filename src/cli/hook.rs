//! `desk hook`, which a terminal program runs under `desk run`.

use std::io::Write;

use super::invocation::Invocation;
use crate::Result;
use crate::ops::{AwaitPrompt, ReportHook};
use crate::protocol::SessionName;
use crate::terminal::hooks::HookEvent;

/// The exit code with which a hook hands its stderr to the model.
const WAKE: i32 = 2;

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
        let mut events = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter();
        let event: HookEvent = events.next().and_then(Result::ok).unwrap_or_default();
        if self.report {
            let reply = cx.call(ReportHook {
                session: self.session,
                event,
            })?;
            return reply.map_or(Ok(()), |reply| cx.out.json(&reply));
        }
        if event.agent_id.is_none()
            && let Some(prompt) = cx.call(AwaitPrompt(self.session))?
        {
            let _ = writeln!(std::io::stderr(), "{prompt}");
            std::process::exit(WAKE);
        }
        Ok(())
    }
}
