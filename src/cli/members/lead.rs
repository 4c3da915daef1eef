use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::ChannelArg;
use crate::cli::invocation::Invocation;
use crate::cli::{complete, output};
use crate::ops::SetLead;
use crate::protocol::{Handle, Routing};

/// Make a member the lead, who gets messages with no mention under lead routing
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// The member's handle
    #[arg(add = ArgValueCandidates::new(complete::members))]
    member: Handle,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = &self.channel.name;
        let (member, routing) = cx.call(SetLead {
            channel: channel.clone(),
            handle: self.member,
        })?;
        let handle = &member.handle;
        if routing != Routing::Lead {
            output::hint(&format!(
                "this takes effect after: desk channels set {channel} --routing lead"
            ));
        } else if member.muted {
            output::hint(&format!(
                "this takes effect after: desk members unmute {channel} {handle}"
            ));
        }
        cx.out
            .result(&member, format_args!("@{handle} leads #{channel}"))
    }
}
