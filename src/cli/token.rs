//! `desk token`

use clap::Subcommand;
use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::args::ListLimit;
use super::complete;
use super::invocation::Invocation;
use super::output::{channel_list, local_time};
use crate::ops::{CreateToken, Grant, ListTokens, RevokeTokens, ShowToken};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  token=$(desk token create --channel ops ci)
  url=$(desk serve --detach --json | jq -r .url)
  DESK_API=$url DESK_TOKEN=$token desk post ops \"The release is built\"";

#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print this home's own token, which may do everything
    Show,
    /// Create a token for one member in some channels, and print it only this once
    ///
    /// Whoever has the token can set DESK_TOKEN and DESK_API, and read and post as that member from
    /// another machine. It allows the verbs that work on messages, attachments and tasks, and none that
    /// changes channels, members or sessions. The member is added to any of the channels that it is not in yet.
    #[command(aliases = ["add", "new"], override_usage = "desk token create [OPTIONS] --channel <CHANNEL> <MEMBER>", after_help = EXAMPLES)]
    Create {
        /// The member that the token acts as, such as ci
        member: Option<String>,
        /// A channel that the token may use; may be repeated
        #[arg(long, required = true, num_args = 1.., add = ArgValueCandidates::new(complete::channels))]
        channel: Vec<String>,
    },
    /// List the members' tokens
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        limit: ListLimit,
    },
    /// Revoke a token, even for requests in progress
    #[command(aliases = ["rm", "delete", "revoke"])]
    Remove {
        /// The token's id, or a member's handle to revoke all of its tokens
        which: String,
    },
}

impl Command {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self {
            Self::Show => show(cx),
            Self::Create { member, channel } => create(cx, member, channel),
            Self::List { limit } => list(cx, limit),
            Self::Remove { which } => revoke(cx, which),
        }
    }
}

fn show(cx: &mut Invocation) -> Result<()> {
    let token = cx.call(ShowToken)?;
    cx.out.answer(&json!({ "token": token }), &token)
}

fn create(cx: &mut Invocation, member: Option<String>, mut channels: Vec<String>) -> Result<()> {
    // In `--channel ops ci`, clap takes the member for a second channel.
    let member = match member {
        Some(member) => member,
        None if channels.len() > 1 => channels.remove(channels.len() - 1),
        None => {
            return Err(
                Error::usage("the member is missing").hint("desk token create --channel ops ci")
            );
        }
    };
    let (grant, token) = cx.call(CreateToken {
        member: member.parse()?,
        channels: channels
            .iter()
            .map(|name| name.parse())
            .collect::<Result<_>>()?,
    })?;

    let report = json!({
        "token": token,
        "id": grant.id,
        "member": grant.member,
        "channels": grant.channels,
    });
    cx.out.answer(&report, &token)?;
    cx.out.flush()?;
    cx.out.hint_if_terminal(&format!(
        "it is not shown again; to end it: desk token remove {}",
        grant.id
    ));
    Ok(())
}

fn list(cx: &mut Invocation, limit: ListLimit) -> Result<()> {
    let grants = limit.first(cx.call(ListTokens)?);
    if grants.is_empty() {
        cx.out
            .hint_if_terminal("there are none yet: desk token create ci --channel ops");
    }
    let headings = ["ID", "MEMBER", "CHANNELS", "CREATED"];
    cx.out.list(&grants, headings, cells)
}

fn cells(grant: &Grant) -> [String; 4] {
    [
        grant.id.clone(),
        format!("@{}", grant.member),
        channel_list(&grant.channels),
        local_time(grant.created_at),
    ]
}

fn revoke(cx: &mut Invocation, id_or_handle: String) -> Result<()> {
    for grant in cx.call(RevokeTokens(id_or_handle))? {
        let line = format!("revoked {} of @{}", grant.id, grant.member);
        cx.out.result(&grant, line)?;
    }
    Ok(())
}
