//! `desk chat`

use std::io::{self, IsTerminal};

use clap_complete::ArgValueCandidates;

use super::args::Speaker;
use super::complete;
use super::invocation::Invocation;
use crate::protocol::ChannelName;
use crate::{Error, Result, tui};

/// Open a full-screen view of channels, agents, the inbox and the engine
///
/// Press ? for the keys.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel to open first
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,
    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(Error::usage("chat needs a terminal")
                .hint("in a pipe, use: desk channels read CHANNEL --follow"));
        }
        let client = cx.client_as(self.speaker)?;
        client.require_own_home()?;
        tui::run(&client, self.channel, cx.out.painter.has_colour())
    }
}
