use std::time::Duration;

use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{Paging, Speaker};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::ops::Wait;
use crate::protocol::{ChannelName, FileName, time};

/// Wait for an unread message addressed to you, print it, and mark it read
///
/// Messages for others stay unread. This command needs no server.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only in this channel [default: all of yours]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,

    #[command(flatten)]
    speaker: Speaker,

    #[command(flatten)]
    paging: Paging,

    /// Give up after this long, with exit 3 [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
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
