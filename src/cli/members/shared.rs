//! Arguments and output that the member verbs share.

use std::time::Duration;

use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{ChannelArg, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::ops::MemberChanges;
use crate::protocol::{Handle, Line, Member, MemberType, time};

#[derive(Debug, clap::Args)]
pub struct MemberList {
    #[command(flatten)]
    pub channel: ChannelArg,

    /// The members' handles
    #[arg(value_name = "MEMBER", required = true, add = ArgValueCandidates::new(complete::members))]
    pub handles: Vec<Handle>,
}

#[derive(Debug, clap::Args)]
#[group(id = "traits")]
pub struct TraitArgs {
    /// The kind of program, such as claude-code or bash; human is never woken [default: the session's]
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<MemberType>,

    /// What the member is here for; shown in briefings
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    role: Option<Line>,

    /// What the member does, in more detail; shown in its own briefing
    #[arg(long, value_name = "TEXT", value_parser = text::<Line>)]
    functions: Option<Line>,

    /// Wake the member for every message, mentioned or not
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    supervisor: Option<bool>,

    /// How long a woken member may be silent before this supervisor gets a check-in; 0 is never. On
    /// another member, how long that one may be silent [default: 3m]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    max_idle: Option<Duration>,
}

impl From<TraitArgs> for MemberChanges {
    fn from(args: TraitArgs) -> Self {
        Self {
            kind: args.kind,
            role: args.role,
            functions: args.functions,
            supervisor: args.supervisor,
            max_idle: args.max_idle,
        }
    }
}

/// Prints each member as JSON, or else the line that `describe` makes of its handle.
pub fn print_changed(
    cx: &mut Invocation,
    members: &[Member],
    describe: impl Fn(&Handle) -> String,
) -> Result<()> {
    for member in members {
        cx.out.result(member, describe(&member.handle))?;
    }
    Ok(())
}
