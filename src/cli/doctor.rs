//! `desk doctor`

use super::context::Context;
use super::output::cell;
use crate::fleet::Fleet;
use crate::ops::doctor;
use crate::{Error, Result, runtime};

/// Check the home, lease, server, tmux, providers and sessions, and say how to fix each problem
///
/// Exits 1 if there is a problem.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let statuses = cx.client()?.engine_status();
        let home = cx.home()?;
        let mut checks = runtime::new()?.block_on(doctor::examine(&home, statuses));
        let fleet = Fleet::load(&home).ok().flatten();
        checks.extend(fleet.map(|fleet| doctor::check("fleet", fleet.describe(&home))));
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
