//! `desk hook`, which Claude Code runs under `desk run`.

use std::io::Write;

use serde::Deserialize;

use super::context::Context;
use crate::ops::sessions;
use crate::protocol::SessionName;
use crate::protocol::wire::Action;
use crate::transport::claude::Hook;
use crate::{Result, runtime};

/// The exit code with which a hook hands its stderr to the model.
const WAKE: i32 = 2;

/// Wait for one prompt, and hand it to Claude Code
#[derive(Debug, clap::Args)]
pub struct Args {
    session: SessionName,
}

#[derive(Deserialize)]
struct Event {
    /// Set inside a subagent, whose conversation is not the one to wake.
    agent_id: Option<String>,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (client, home) = (cx.client()?, cx.home()?);
        let event =
            serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter().next();
        let in_subagent = matches!(event, Some(Ok(Event { agent_id: Some(_) })));
        let session = sessions::require(&home, &self.session)?;
        let Some(run) = session.via.pane().and_then(|pane| pane.run).filter(|_| !in_subagent)
        else {
            return Ok(());
        };
        let runtime = runtime::new()?;
        let hook = runtime.block_on(async { Hook::listen(&home, &session.name) })?;
        // Whatever waited for a hook need not wait out its back-off.
        let _ = client.engine_action(&Action::DrainSession { session_id: session.name });
        if let Some(prompt) = runtime.block_on(hook.prompt(run)) {
            let _ = writeln!(std::io::stderr(), "{prompt}");
            std::process::exit(WAKE);
        }
        Ok(())
    }
}
