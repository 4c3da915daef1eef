use clap_complete::ArgValueCandidates;

use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::ops::CheckChannels;
use crate::protocol::ChannelName;
use crate::{Error, Result};

/// Look for damage in channels' files, such as an editor may leave
///
/// It reports messages with no end marker, repeated ids, wrong reply counts and unreadable members,
/// by file and line. Exits 1 if any problem remains.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this channel
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    /// Repair stale counts, the only problem that can be fixed without losing data
    #[arg(long)]
    fix: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let mut flaws = cx.call(CheckChannels {
            channel: self.channel,
            fix: self.fix,
        })?;
        for flaw in &flaws {
            let file = flaw.file.display();
            let fixed = if flaw.fixed { " (fixed)" } else { "" };
            cx.out.answer(
                flaw,
                format_args!("{file}:{}: {}{fixed}", flaw.line, flaw.problem),
            )?;
        }

        flaws.retain(|flaw| !flaw.fixed);
        if flaws.is_empty() {
            cx.out.hint_if_terminal("nothing is amiss");
            return Ok(());
        }
        let can_fix = !self.fix && flaws.iter().any(|flaw| flaw.fixable);
        let hint = if can_fix {
            "--fix mends the counts; the rest need an editor"
        } else {
            "mend them in an editor"
        };
        Err(Error::failed(format!("problems left: {}", flaws.len())).hint(hint))
    }
}
