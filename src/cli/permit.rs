//! `ta permit`

use clap_complete::ArgValueCandidates;

use super::args::Speaker;
use super::complete;
use super::context::Context;
use super::output::local_time;
use crate::Result;
use crate::ops::agent::permits;
use crate::protocol::agent::PermitId;
use crate::protocol::turn::Permit;

/// List the permission requests that are waiting, or answer one
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Allow this request, once
    #[arg(add = ArgValueCandidates::new(complete::permits))]
    id: Option<PermitId>,

    /// Deny it instead
    #[arg(long, requires = "id")]
    deny: bool,

    /// Also allow it each time that this agent asks for the same
    #[arg(long, requires = "id", conflicts_with = "deny")]
    always: bool,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let home = cx.home()?;
        if let Some(id) = self.id.as_ref().filter(|_| self.always) {
            let (permit, rule) =
                permits::allow_always(&home, &Speaker::default().identity(&home)?, id)?;
            return cx
                .out
                .result(&permit, format_args!("always allowed for {}: {rule}", permit.agent));
        } else if let Some(id) = &self.id {
            let permit =
                permits::answer(&home, &Speaker::default().identity(&home)?, id, !self.deny)?;
            let (Permit { agent, kind, target, .. }, done) =
                (&permit, if self.deny { "denied" } else { "allowed" });
            return cx.out.result(&permit, format_args!("{done} {agent}: {kind} {target}"));
        }
        let permits = home.permits()?;
        if permits.is_empty() {
            cx.out.hint_if_terminal("no request is waiting");
        }
        cx.out.list(&permits, ["ID", "AGENT", "KIND", "TARGET", "EXPIRES"], |p| {
            // A line break in a command is a second command, and must not pass for a space.
            let target = p.target.replace('\n', "␊");
            [
                p.id.to_string(),
                p.agent.to_string(),
                p.kind.to_string(),
                target,
                local_time(p.expires_at),
            ]
        })
    }
}
