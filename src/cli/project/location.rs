//! Finds the team that a command is run in, so that its channel need not be named.

use std::path::PathBuf;

use crate::cli::invocation::Invocation;
use crate::cli::variables::variable;
use crate::ops::FindTeam;
use crate::protocol::{ChannelName, team};
use crate::{Error, Result};

pub fn current_dir() -> Result<PathBuf> {
    std::env::current_dir()
        .map_err(|cause| Error::failed(format!("cannot find the current folder: {cause}")))
}

/// The channel of the team in whose sandbox the command is run. It comes from a variable, because
/// the sandbox hides desk's home, where the team would otherwise be looked up.
fn team_of_sandbox() -> Option<ChannelName> {
    variable(team::variable::SANDBOX)?.parse().ok()
}

/// The channel of the team in whose repository or worktree the command is run.
pub fn team_here(cx: &Invocation) -> Result<Option<ChannelName>> {
    if let Some(channel) = team_of_sandbox() {
        return Ok(Some(channel));
    }
    let Ok(dir) = current_dir() else {
        return Ok(None);
    };
    cx.call(FindTeam(dir))
}

/// The channel that the user has named, or else that of the team here.
pub fn channel_or_team_here(
    cx: &Invocation,
    named: Option<ChannelName>,
) -> Result<Option<ChannelName>> {
    if named.is_some() {
        return Ok(named);
    }
    team_here(cx)
}
