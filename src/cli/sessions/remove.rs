use crate::Result;
use crate::cli::args::OfSession;
use crate::cli::context::Context;
use crate::ops::session::register;

/// Forget how a session is reached
///
/// Its members stay, and their messages queue until a session of that name is added again.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: OfSession,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let session = register::remove(&cx.home()?, &self.session.name)?;
        cx.out.result(&session, format_args!("removed session {}", session.name))
    }
}
