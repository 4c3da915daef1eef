//! `desk init` and `ta init`

use super::location::current_dir;
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::InitTeam;

/// Write this repository's desk.toml, from its test command and your providers
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &mut Invocation) -> Result<()> {
    let written = cx.call(InitTeam(current_dir()?))?;

    let mut line = String::from("wrote desk.toml: a lead and two coders");
    if let Some(provider) = &written.provider {
        line += &format!(" on {provider}");
    }
    if let Some(check) = &written.check {
        line += &format!(", checked by {}", check.replace('\n', " and "));
    }
    cx.out.result(&written, line)?;
    cx.out.flush()?;

    if written.check.is_none() {
        output::warning("no test command was found; set check in desk.toml, and then run desk up");
    } else if written.provider.is_some() {
        output::hint("start them: desk up");
    }
    Ok(())
}
