use crate::Result;
use crate::cli::args::SessionArg;
use crate::cli::invocation::Invocation;
use crate::ops::RemoveSession;

/// Unregister a session
///
/// Its queue is dropped, and its members stay with no session. A session that is added again under
/// that name gets them back, and is told of what it has not read.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArg,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let session = cx.call(RemoveSession(self.session.name))?;
        cx.out
            .result(&session, format_args!("removed session {}", session.name))
    }
}
