use crate::Result;
use crate::cli::args::ListLimit;
use crate::cli::invocation::Invocation;
use crate::ops::ListSessions;
use crate::protocol::Session;

/// List the sessions
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let sessions = self.limit.first(cx.call(ListSessions)?);
        if sessions.is_empty() {
            cx.out.hint_if_terminal(
                "there are no sessions yet; add one: desk sessions add NAME --tmux TARGET",
            );
        }
        let headings = ["SESSION", "TYPE", "TRANSPORT", "TARGET", "FOLDER"];
        cx.out.list(&sessions, headings, cells)
    }
}

fn cells(session: &Session) -> [String; 5] {
    [
        session.name.to_string(),
        session.kind.to_string(),
        session.via.transport().into(),
        session.via.to_string(),
        session.dir.display().to_string(),
    ]
}
