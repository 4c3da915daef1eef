use crate::Result;
use crate::cli::args::ChannelArg;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{HandOff, Release, ReleaseHolds};

/// Make the hand-offs that a limit has held, and give their rounds a fresh allowance
///
/// If no server is running, one is started that stops when the work is done.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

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
            return Ok(());
        }

        if self.drop {
            return print_hand_offs(cx, &held, "dropped for");
        }
        print_hand_offs(cx, &held, "handed to")?;
        cx.client()?.ensure_server(None)
    }
}

/// Prints one line for each hand-off, in the form "ID `action` @member".
pub fn print_hand_offs(cx: &mut Invocation, hand_offs: &[HandOff], action: &str) -> Result<()> {
    for hand_off in hand_offs {
        let HandOff { id, member, .. } = hand_off;
        let line = if hand_off.is_passed_over {
            format!("{id} dropped for @{member}, who is muted or has left")
        } else {
            format!("{id} {action} @{member}")
        };
        cx.out.result(hand_off, line)?;
    }
    Ok(())
}
