//! `desk sandbox`

use std::ffi::OsString;

use super::args::without_marker;
use super::invocation::Invocation;
use super::project;
use crate::Result;
use crate::ops::RunInSandbox;

/// Run a command, or a shell, as this repository's check would run
///
/// Use it to see why something fails only in the team's sandbox. The command gets the target's files,
/// after the set-up. Inside a member's worktree, it runs there instead. Its exit code is passed on.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program and its arguments [default: your shell]
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let exit_code = cx.call(RunInSandbox {
            dir: project::current_dir()?,
            words: self.command.into_iter().map(without_marker).collect(),
        })?;
        std::process::exit(exit_code)
    }
}
