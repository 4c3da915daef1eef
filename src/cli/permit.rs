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
        if let Some(id) = self.id {
            let verdict = match (self.deny, self.always) {
                (true, _) => PermitAnswer::Deny,
                (false, true) => PermitAnswer::Always,
                (false, false) => PermitAnswer::Allow,
            };
            let (permit, rule) = cx.call(AnswerPermit { id, verdict })?;
            let Permit {
                agent,
                kind,
                target,
                ..
            } = &permit;
            let line = match rule {
                Some(rule) => format!("always allowed for {agent}: {rule}"),
                None if self.deny => format!("denied {agent}: {kind} {target}"),
                None => format!("allowed {agent}: {kind} {target}"),
            };
            return cx.out.result(&permit, line);
        }
        let permits = cx.call(ListPermits)?;
        if permits.is_empty() {
            cx.out.hint_if_terminal("no request is waiting");
        }
        cx.out.list(
            &permits,
            ["ID", "AGENT", "KIND", "TARGET", "EXPIRES"],
            |p| {
                // A line break in a command is a second command, and must not pass for a space.
                let target = p.target.replace('\n', "␊");
                [
                    p.id.to_string(),
                    p.agent.to_string(),
                    p.kind.to_string(),
                    target,
                    local_time(p.expires_at),
                ]
            },
        )
    }
}
