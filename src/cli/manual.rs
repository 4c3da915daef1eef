//! `completions` and `man`, which generate their output from the tree of commands.

use std::path::PathBuf;

use clap::{Args, Command, ValueEnum};
use clap_complete::env::{Bash, EnvCompleter, Fish, Zsh};

use super::complete;
use super::invocation::Invocation;
use crate::{Error, Result};

/// Print a shell's completion script
///
/// Channel, member and session names complete live. To load it in bash or zsh, add
/// `source <(desk completions SHELL)` to the shell's start-up file; in fish, pipe it to `source`.
#[derive(Debug, Args)]
pub struct Completions {
    /// The shell that will load it
    shell: Shell,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Completions {
    pub fn run(self, cx: &mut Invocation, command: &Command) -> Result<()> {
        let name = command.get_name();
        let shell: &dyn EnvCompleter = match self.shell {
            Shell::Bash => &Bash,
            Shell::Zsh => &Zsh,
            Shell::Fish => &Fish,
        };

        let mut script = Vec::new();
        let written = shell.write_registration(complete::VARIABLE, name, name, name, &mut script);
        written.map_err(|cause| Error::failed(format!("cannot make the script: {cause}")))?;
        cx.out.line(String::from_utf8_lossy(&script).trim())?;

        if let Shell::Zsh = self.shell {
            // When zsh loads the file from $fpath, it expects the file to do the first completion.
            cx.out.line(format!(
                "[[ $funcstack[1] != _{name} ]] || _clap_dynamic_completer_{name} \"$@\""
            ))?;
        }
        Ok(())
    }
}

/// Write the man pages into a folder
#[derive(Debug, Args)]
pub struct Man {
    /// The folder, such as ~/.local/share/man/man1
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
}

impl Man {
    pub fn run(self, command: Command) -> Result<()> {
        let failed =
            |cause| Error::failed(format!("cannot write in {}: {cause}", self.dir.display()));
        std::fs::create_dir_all(&self.dir).map_err(failed)?;
        clap_mangen::generate_to(command, &self.dir).map_err(failed)
    }
}
