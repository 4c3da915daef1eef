//! `desk hook`, which a terminal program runs under `desk run`.

use std::io::Write;

use super::context::Context;
use crate::Result;
use crate::ops::session::hook::Hook;
use crate::protocol::SessionName;
use crate::protocol::wire::EngineAction;
use crate::terminal::hooks::HookEvent;

/// The exit code with which a hook hands its stderr to the model.
const WAKE: i32 = 2;

/// Wait for one prompt, and hand it to the program
#[derive(Debug, clap::Args)]
pub struct Args {
    session: SessionName,

    /// Record the event on stdin instead, and reply to it
    #[arg(long)]
    report: bool,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (client, home) = (cx.client()?, cx.home()?);
        let mut events = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter();
        let event: HookEvent = events.next().and_then(Result::ok).unwrap_or_default();
        let drain = EngineAction::DrainSession { session_id: self.session.clone() };
        // With no server, nothing is waiting to be sent.
        let nudge = || client.engine_action(&drain).unwrap_or_default();
        let Some(hook) = Hook::of(&home, &self.session, &nudge)? else { return Ok(()) };
        if self.report {
            return hook.report(&event)?.map_or(Ok(()), |reply| cx.out.json(&reply));
        }
        if event.agent_id.is_none()
            && let Some(prompt) = hook.wait()?
        {
            let _ = writeln!(std::io::stderr(), "{prompt}");
            std::process::exit(WAKE);
        }
        Ok(())
    }
}
