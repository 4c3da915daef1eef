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

pub fn find_home(flag: Option<PathBuf>) -> Result<PathBuf> {
    let from_environment = || std::env::var_os("DESK_HOME").filter(|path| !path.is_empty());
    let path = flag
        .or_else(|| from_environment().map(PathBuf::from))
        .or_else(Client::default_home);
    let path = path.ok_or_else(|| {
        Error::usage("there is no home folder").hint("set DESK_HOME, or use --home")
    })?;
    // cron, systemd and quotes leave a tilde as it is.
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(user)) => Ok(user.join(rest)),
        _ => Ok(path),
    }
}

pub fn allows_plaintext() -> bool {
    variable(address::ALLOW_PLAINTEXT).is_some_and(|value| value == "1")
}
