use serde::Serialize;

use crate::Result;
use crate::cli::args::{ChannelArg, ListLimit};
use crate::cli::invocation::Invocation;
use crate::cli::output::{cell, joined};
use crate::ops::ShowChannel;
use crate::protocol::Member;

/// List a channel's members
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    #[command(flatten)]
    limit: ListLimit,
}

#[derive(Serialize)]
struct MemberRow<'a> {
    #[serde(flatten)]
    member: &'a Member,
    lead: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = cx.call(ShowChannel {
            channel: self.channel.name,
        })?;
        let rows: Vec<MemberRow<'_>> = channel
            .members
            .iter()
            .map(|member| MemberRow {
                member,
                lead: channel.lead() == Some(member),
            })
            .collect();
        let headings = ["MEMBER", "TYPE", "SESSION", "FLAGS", "ROLE"];
        cx.out.list(&self.limit.first(rows), headings, cells)
    }
}

fn cells(row: &MemberRow<'_>) -> [String; 5] {
    let member = row.member;
    let session = match &member.away {
        Some(away) => format!("on {}", away.host),
        None => cell(member.session.as_ref()),
    };
    let flags = [
        ("lead", row.lead),
        ("supervisor", member.supervisor),
        ("muted", member.muted),
        ("damaged", member.damaged),
    ];
    let set_flags = flags
        .iter()
        .filter(|(_, is_set)| *is_set)
        .map(|(name, _)| name);
    [
        format!("@{}", member.handle),
        member.kind.to_string(),
        session,
        joined(set_flags, ","),
        cell(member.role.as_ref()),
    ]
}
