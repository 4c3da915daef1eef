//! The roles in which this program is started again for a sandbox, each in a process of its own.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::identity::Sandbox;
use crate::{Error, Result};

/// The first argument of a helper process. The second is its role, and any others are a command.
pub(super) const HELPER_FLAG: &str = "--sandbox-helper";

/// A role goes on the command line as JSON. Each path in one is desk's home.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum HelperRole {
    /// Runs a shell command of a member's program in the member's sandbox. The command is
    /// counted, which shows desk that the program uses its wrapper.
    Shell(PathBuf, Sandbox),
    /// Runs the program's own git in the member's sandbox.
    Git(PathBuf, Sandbox),
    /// Runs a member's whole program in a new sandbox, which also gets the named variables.
    Process(PathBuf, Sandbox, Vec<String>),
    /// Starts a [`HelperRole::Bridge`], and then becomes the member's program.
    Bridged(PathBuf, Sandbox, BridgedServer),
    /// Relays between a member's program and a server in the sandbox.
    Bridge(PathBuf, Sandbox, BridgedServer),
    /// Starts a [`HelperRole::Monitor`] and exits. The monitor must outlive the command that first
    /// needed it, so it must not be among that command's descendants.
    Detach(PathBuf, Sandbox),
    /// Starts a member's sandbox, and watches it from outside until it ends.
    #[serde(rename = "Keep")]
    Monitor(PathBuf, Sandbox),
    /// Runs one command in a new sandbox.
    Run,
    /// Confines itself, and starts the sandbox's commands.
    Init,
}

/// A server that runs in the sandbox, for a program that stays outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BridgedServer {
    /// The variable in which the program expects the server's address.
    pub variable: String,
    /// The server's command line.
    pub words: Vec<String>,
    pub dir: PathBuf,
}

impl HelperRole {
    /// Returns the arguments that start this program in this role.
    pub(super) fn arguments(&self) -> Result<[String; 2]> {
        let role = serde_json::to_string(self)
            .map_err(|cause| Error::failed(format!("cannot name the sandbox: {cause}")))?;
        Ok([HELPER_FLAG.into(), role])
    }
}

/// Prints a line on a helper's stderr, where it joins the output of the command.
pub(super) fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "desk: {text}");
}

pub(super) fn failed(cause: impl Display) -> Error {
    Error::failed(cause.to_string())
}
