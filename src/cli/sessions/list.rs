use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::ListSessions;

/// List the sessions
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let sessions = cx.call(ListSessions)?;
        if sessions.is_empty() {
            cx.out.hint_if_terminal(
                "there are no sessions yet; add one: desk sessions add NAME --tmux TARGET",
            );
        }
        cx.out.list(
            &sessions,
            ["SESSION", "TYPE", "TRANSPORT", "TARGET", "FOLDER"],
            |s| {
                let transport = s.via.transport().into();
                let dir = s.dir.display().to_string();
                [
                    s.name.to_string(),
                    s.kind.to_string(),
                    transport,
                    s.via.to_string(),
                    dir,
                ]
            },
        )
    }
}
