//! `desk down` and `ta down`

use super::location::current_dir;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::StopTeam;
use crate::protocol::text;

/// Stop this repository's team, and keep every conversation and all work
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove the worktrees too, once their work is kept in git
    #[arg(long)]
    remove: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let team = cx.call(StopTeam {
            dir: current_dir()?,
            remove: self.remove,
        })?;

        let mut lines = vec![format!("#{} is down", team.channel)];
        for name in &team.refs {
            lines.push(format!("work that has not landed is kept at {name}"));
        }
        for dir in &team.folders {
            let dir = text::inert_line(&dir.to_string_lossy());
            lines.push(format!("files that git ignores are kept in {dir}"));
        }
        cx.out.result(&team, lines.join("\n"))
    }
}
