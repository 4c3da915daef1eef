use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::context::Context;
use crate::cli::{complete, output};
use crate::ops::channel::members;
use crate::protocol::{Handle, Routing};
use crate::store::Store;

/// Make a member the lead, who gets messages with no mention under lead routing
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// The member's handle
    #[arg(add = ArgValueCandidates::new(complete::members))]
    member: Handle,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, channel) = (cx.disk()?, &self.channel.name);
        let member = members::lead(&disk, channel, &self.member)?;
        let handle = &member.handle;
        if disk.channel(channel)?.routing != Routing::Lead {
            output::hint(&format!(
                "this takes effect after: desk channels set {channel} --routing lead"
            ));
        } else if member.muted {
            output::hint(&format!(
                "this takes effect after: desk members unmute {channel} {handle}"
            ));
        }
        cx.out.result(&member, format_args!("@{handle} leads #{channel}"))
    }
}
