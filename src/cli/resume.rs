//! `desk resume`

use serde_json::json;

use super::args::SessionList;
use super::invocation::Invocation;
use super::output;
use crate::Result;
use crate::ops::ResumeSessions;

/// End the pause of sessions, so that what has been queued for them is delivered
///
/// A job that desk stop interrupted is not asked again. It is in the inbox, with the command for that.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    sessions: SessionList,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?;
        let names = client.call(ResumeSessions(self.sessions.into()))?;
        for name in &names {
            cx.out
                .result(&json!({ "name": name }), format_args!("resumed {name}"))?;
        }
        if names.is_empty() {
            output::hint("none of them was paused");
        } else if !client.is_served() {
            output::hint("no server is running to wake them: desk serve --detach");
        }
        Ok(())
    }
}
