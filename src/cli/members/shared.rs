//! Arguments and output that the member verbs share.

use clap_complete::ArgValueCandidates;
use std::time::Duration;

use crate::Result;
use crate::cli::args::{InChannel, text};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::ops::Traits;
use crate::protocol::{ChannelName, Handle, Line, Member, MemberType, time};

#[derive(Debug, clap::Args)]
pub struct Chosen {
    #[command(flatten)]
    pub channel: InChannel,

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

impl From<TraitArgs> for Traits {
    fn from(
        TraitArgs {
            kind,
            role,
            functions,
            supervisor,
            max_idle,
        }: TraitArgs,
    ) -> Self {
        Self {
            kind,
            role,
            functions,
            supervisor,
            max_idle,
        }
    }
}

/// Prints "`done` @member `preposition` #channel" for each.
pub fn report(
    cx: &mut Invocation,
    members: &[Member],
    [done, preposition]: [&str; 2],
    channel: &ChannelName,
) -> Result<()> {
    members.iter().try_for_each(|member| {
        cx.out.result(
            member,
            format_args!("{done} @{} {preposition} #{channel}", member.handle),
        )
    })
}
