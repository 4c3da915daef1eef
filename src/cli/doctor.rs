//! `desk doctor`

use super::invocation::Invocation;
use super::output::cell;
use crate::ops::admin::doctor;
use crate::ops::{Doctor, ListChannels};
use crate::{Error, Result};

/// Look for problems, and say how to fix each
///
/// It checks the home, the lease, the server, tmux, the providers and the sessions. Exits 1 if there is a problem.
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &mut Invocation) -> Result<()> {
    let client = cx.client()?;
    // With a named server, this machine's home is not in use. All that can be checked is whether
    // that server answers a request.
    let checks = if client.has_named_server() {
        let reach = doctor::reach(client.call(ListChannels {}));
        vec![doctor::check("DESK_API", reach)]
    } else {
        client.call(Doctor)?
    };

    let headings = ["CHECK", "RESULT", "FINDING", "FIX"];
    cx.out.list(&checks, headings, |check| {
        let result = if check.ok { "ok" } else { "problem" };
        [
            check.subject.clone(),
            result.into(),
            check.finding.clone(),
            cell(check.fix.as_ref()),
        ]
    })?;
    match checks.iter().filter(|check| !check.ok).count() {
        0 => Ok(()),
        1 => Err(Error::failed("found 1 problem")),
        count => Err(Error::failed(format!("found {count} problems"))),
    }
}
