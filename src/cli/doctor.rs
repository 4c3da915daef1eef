//! `desk doctor`

use super::context::Context;
use super::output::cell;
use crate::client::Client;
use crate::ops::admin::doctor::{self, Check};
use crate::store::Fleet;
use crate::{Error, Result, runtime};

/// Check the home, lease, server, tmux, providers and sessions, and say how to fix each problem
///
/// Exits 1 if there is a problem.
#[derive(Debug, clap::Args)]
pub struct Args {}

fn here(client: &Client) -> Result<Vec<Check>> {
    let (disk, statuses) = (client.disk(), client.engine_status());
    let mut checks = runtime::new()?.block_on(doctor::examine(disk.home(), statuses));
    if let Ok(Some(fleet)) = Fleet::load(disk.home()) {
        checks.push(doctor::check("fleet", fleet.examine(disk, client.fleet_troubles())));
    }
    Ok(checks)
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let client = cx.client()?;
        let checks = if client.is_elsewhere() {
            vec![doctor::check("DESK_API", doctor::reach(client.list()))]
        } else {
            here(&client)?
        };
        cx.out.list(&checks, ["CHECK", "RESULT", "FINDING", "FIX"], |check| {
            let result = if check.ok { "ok" } else { "problem" };
            [check.subject.clone(), result.into(), check.finding.clone(), cell(check.fix.as_ref())]
        })?;
        match checks.iter().filter(|check| !check.ok).count() {
            0 => Ok(()),
            1 => Err(Error::failed("found 1 problem")),
            count => Err(Error::failed(format!("found {count} problems"))),
        }
    }
}
