//! `desk sandbox`

use std::ffi::OsString;

use super::args::SHIELD;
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
        let unshielded = |word: OsString| match word.to_str().and_then(|it| it.strip_prefix(SHIELD))
        {
            Some(text) => text.into(),
            None => word,
        };
        let words = self.command.into_iter().map(unshielded).collect();
        std::process::exit(cx.call(RunInSandbox {
            dir: project::here()?,
            words,
        })?)
    }
}
