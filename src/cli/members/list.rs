use serde::Serialize;

use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::ShowChannel;
use crate::protocol::Member;

/// List a channel's members
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,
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
        let row = |member| MemberRow {
            member,
            lead: channel.lead() == Some(member),
        };
        let rows: Vec<MemberRow<'_>> = channel.members.iter().map(row).collect();
        cx.out.list(
            &rows,
            ["MEMBER", "TYPE", "SESSION", "FLAGS", "ROLE"],
            |MemberRow { member, lead }| {
                let flags = [
                    ("lead", *lead),
                    ("supervisor", member.supervisor),
                    ("muted", member.muted),
                    ("damaged", member.damaged),
                ];
                let flags: Vec<_> = flags
                    .iter()
                    .filter(|(_, set)| *set)
                    .map(|(name, _)| *name)
                    .collect();
                let away = member.away.as_ref().map(|away| format!("on {}", away.host));
                let session = away.unwrap_or(cell(member.session.as_ref()));
                let role = cell(member.role.as_ref());
                [
                    format!("@{}", member.handle),
                    member.kind.to_string(),
                    session,
                    flags.join(","),
                    role,
                ]
            },
        )
    }
}
