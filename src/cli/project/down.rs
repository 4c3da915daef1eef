//! `desk down` and `ta down`

use super::location::current_dir;
use crate::Result;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{PlanPurge, PurgeTeam, StopTeam};
use crate::protocol::text;

/// Stop this repository's team, and keep every conversation and all work
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove the worktrees too, once their work is kept in git
    #[arg(long)]
    remove: bool,
    /// Remove all that desk has made for the team, except for work that is not merged. This lists it, and asks
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        if self.purge {
            return purge(cx, &self.consent);
        }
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

fn purge(cx: &mut Invocation, consent: &Consent) -> Result<()> {
    let dir = current_dir()?;
    for line in cx.call(PlanPurge(dir.clone()))? {
        output::write_stderr(format_args!("  {}\n", text::inert_line(&line)));
    }
    consent.require("remove the above")?;
    let team = cx.call(PurgeTeam(dir))?;

    let mut lines = vec![format!("#{} is purged", team.channel)];
    for name in &team.refs {
        lines.push(format!("work that is not merged is kept at {name}"));
    }
    if let Some(branch) = &team.branch {
        lines.push(format!(
            "the branch {branch} stays, since it may be your own"
        ));
    }
    for dir in &team.folders {
        let dir = text::inert_line(&dir.to_string_lossy());
        lines.push(format!("files that no commit has are kept in {dir}"));
    }
    cx.out.result(&team, lines.join("\n"))
}
