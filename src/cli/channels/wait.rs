use std::time::Duration;

use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{Paging, Speaker};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::ops::{Join, Wait};
use crate::protocol::{ChannelName, FileName, time};

const EXAMPLES: &str = "\
Examples:
  while messages=$(desk wait ops --join --as disk --json); do
      printf '%s\\n' \"$messages\" | jq -r '.thread // .id' | while read -r id; do
          df -P . | desk post ops -q --as disk --thread \"$id\"
      done
  done";

/// Wait for unread messages addressed to you, print them, and mark them read
///
/// A message is addressed to you if it mentions you or replies to you, or if it mentions nobody in a
/// channel with no lead. Others stay unread. This command needs no server. To have the server run a
/// command for each message instead, and repeat it after a crash, see desk sessions add.
///
/// With --json, each message is one line with id, author, body and thread. To answer one, post with
/// --thread and its thread, or its id if it has none.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only in this channel [default: all of yours]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    #[command(flatten)]
    speaker: Speaker,

    /// Join the channel first, if you are not a member
    #[arg(long, requires = "channel")]
    join: bool,

    #[command(flatten)]
    paging: Paging,

    /// Give up after this long, with exit 3 [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?.with_timeout(self.timeout);
        // A token's member is in its channels from the start.
        if self.join
            && !client.is_remote()
            && let Some(channel) = &self.channel
        {
            client.call(Join(channel.clone()))?;
        }

        cx.out.exit_with_reader();
        let mut printer = Printer::new(&mut cx.out, FileName::Root);
        printer.shows_channels = self.channel.is_none();
        let wait = Wait {
            channel: self.channel,
            timeout: self.timeout,
            paged: self.paging.is_on(),
        };
        client.stream(wait, &mut printer)
    }
}
