use std::time::Duration;

use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{Paging, Speaker};
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::transcript::Printer;
use crate::protocol::queries::Wait;
use crate::protocol::{ChannelName, FileName, time};

/// Wait until something addressed to you is unread, print it, and mark it read
///
/// Messages for others stay unread. It needs no server.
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
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (client, identity) = (cx.client()?, self.speaker.identity(&cx.home()?)?);
        let mut transcript = Printer::new(&mut cx.out, FileName::Root);
        transcript.names_channels = self.channel.is_none();
        client.wait(
            &Wait {
                channel: self.channel,
                identity,
                timeout: self.timeout,
                paged: self.paging.is_on(),
            },
            &mut transcript,
        )
    }
}
