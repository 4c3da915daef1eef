use crate::Result;
use crate::cli::args::OfSession;
use crate::cli::invocation::Invocation;
use crate::ops::RemoveSession;

/// Unregister a session
///
/// Its members stay, and their messages queue until a session of that name is added again.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: OfSession,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let session = cx.call(RemoveSession(self.session.name))?;
        cx.out.result(&session, format_args!("removed session {}", session.name))
    }
}
