//! What the command line takes from environment variables.

use std::path::PathBuf;

use crate::client::Client;
use crate::protocol::api::address;
use crate::{Error, Result};

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// The folder that `--home` names, or else `DESK_HOME`, or else the default.
pub fn find_home(flag: Option<PathBuf>) -> Result<PathBuf> {
    named_home(flag)
        .or_else(Client::default_home)
        .ok_or_else(|| Error::usage("there is no home folder").hint("set DESK_HOME, or use --home"))
}

/// The folder that `--home` names, or else `DESK_HOME`.
pub fn named_home(flag: Option<PathBuf>) -> Option<PathBuf> {
    let path = flag.or_else(home_variable)?;
    // Only a shell expands `~`, and only outside quotes. A path from cron or systemd may still
    // start with one.
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(user_dir) = std::env::home_dir()
    {
        return Some(user_dir.join(rest));
    }
    Some(path)
}

/// Unlike [`variable`], this keeps a path that is not UTF-8 as it is.
fn home_variable() -> Option<PathBuf> {
    let path = std::env::var_os("DESK_HOME").filter(|path| !path.is_empty())?;
    Some(path.into())
}

pub fn allows_plaintext() -> bool {
    variable(address::ALLOW_PLAINTEXT).is_some_and(|value| value == "1")
}
