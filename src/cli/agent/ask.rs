use crate::Result;
use crate::agents::Hosting;
use crate::cli::args::OfAgent;
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::turn::{Timeouts, talk};
use crate::ops::FindAgent;

/// Ask an agent, and print its answer
///
/// The answer, which is the last thing that it says, goes to stdout; thinking and tool
/// lines go to stderr. Text that starts with /command goes to the agent as it is. If the agent is
/// in a turn, this one runs next. Ctrl-C cancels.
#[derive(Debug, clap::Args)]

pub struct Args {
    #[command(flatten)]
    agent: OfAgent,

    #[command(flatten)]
    text: Text,

    /// If the agent is in a turn, add the text to that turn where the provider can
    #[arg(long)]
    steer: bool,

    #[command(flatten)]
    timeouts: Timeouts,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let named = cx.call(FindAgent(self.agent.name))?;
        let text = self.text.prompt()?;
        talk(cx, named, Hosting::Once, self.timeouts, async |talk| {
            talk.turn(text, self.steer).await
        })
    }
}
