//! `desk chat`

use std::io::{self, IsTerminal};

use clap_complete::ArgValueCandidates;

use super::args::Speaker;
use super::complete;
use super::invocation::Invocation;
use super::project;
use crate::protocol::ChannelName;
use crate::{Error, Result, tui};

/// Open a full-screen view of channels, task boards, members and the inbox
///
/// Press ? for the keys.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The channel to open first [default: that of this repository's team, else the first]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,
    /// Open the channel's task board
    #[arg(long)]
    board: bool,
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

        let opening = tui::Opening {
            channel: project::channel_or_team_here(cx, self.channel)?,
            is_board: self.board,
        };
        tui::run(&client, opening, cx.out.painter.has_colour())
    }
}
