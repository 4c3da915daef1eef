//! `ta permit`

use clap_complete::ArgValueCandidates;

use super::complete;
use super::invocation::Invocation;
use super::output::local_time;
use crate::Result;
use crate::ops::{AnswerPermit, ListPermits, PermitAnswer};
use crate::protocol::agent::PermitId;
use crate::protocol::agent::turn::Permit;

/// List the permission requests that are waiting, or answer one
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Allow this request, once
    #[arg(add = ArgValueCandidates::new(complete::permits))]
    id: Option<PermitId>,

    /// Deny the request instead
    #[arg(long, requires = "id")]
    deny: bool,

    /// Also allow the same request from this agent in future
    #[arg(long, requires = "id", conflicts_with = "deny")]
    always: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Some(id) = self.id else {
            return list(cx);
        };
        let verdict = if self.deny {
            PermitAnswer::Deny
        } else if self.always {
            PermitAnswer::Always
        } else {
            PermitAnswer::Allow
        };
        let (permit, new_rule) = cx.call(AnswerPermit { id, verdict })?;

        let Permit {
            agent,
            kind,
            target,
            ..
        } = &permit;
        let line = match new_rule {
            Some(rule) => format!("always allowed for {agent}: {rule}"),
            None if self.deny => format!("denied {agent}: {kind} {target}"),
            None => format!("allowed {agent}: {kind} {target}"),
        };
        cx.out.result(&permit, line)
    }
}

fn list(cx: &mut Invocation) -> Result<()> {
    let permits = cx.call(ListPermits)?;
    if permits.is_empty() {
        cx.out.hint_if_terminal("no request is waiting");
    }
    let headings = ["ID", "AGENT", "KIND", "TARGET", "EXPIRES"];
    cx.out.list(&permits, headings, cells)
}

fn cells(permit: &Permit) -> [String; 5] {
    [
        permit.id.to_string(),
        permit.agent.to_string(),
        permit.kind.to_string(),
        // A line break in a command starts a second command, and must not pass for a space.
        permit.target.replace('\n', "␊"),
        local_time(permit.expires_at),
    ]
}
