use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{HandOff, Release, ReleaseHolds};

/// Make the hand-offs that a limit has held, and give their rounds a fresh allowance
///
/// If no server is running, one is started that stops when the work is done.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// Discard them instead. The messages stay in the channel
    #[arg(long)]
    drop: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = self.channel.name;
        let verdict = if self.drop {
            Release::Drop
        } else {
            Release::Continue
        };
        let held = cx.call(ReleaseHolds {
            channel: channel.clone(),
            verdict,
        })?;
        if held.is_empty() {
            output::hint(&format!(
                "no limit holds anything in #{channel}; desk status shows budgets and pauses, and desk engine drop NAME discards what they hold"
            ));
        }
        report(
            cx,
            &held,
            if self.drop {
                "dropped for"
            } else {
                "handed to"
            },
        )?;
        if held.is_empty() || self.drop {
            Ok(())
        } else {
            cx.client()?.ensure_server(None)
        }
    }
}

/// Prints "ID `done` @member" for each.
pub fn report(cx: &mut Invocation, hand_offs: &[HandOff], done: &str) -> Result<()> {
    hand_offs
        .iter()
        .try_for_each(|it @ HandOff { id, member, .. }| {
            if it.is_passed_over {
                cx.out.result(
                    it,
                    format_args!("{id} dropped for @{member}, who is muted or has left"),
                )
            } else {
                cx.out.result(it, format_args!("{id} {done} @{member}"))
            }
        })
}
