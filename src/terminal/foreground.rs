//! Works out which program would get the keys typed into a terminal, and whether that is safe.
//!
//! Text that reaches a shell is run. So is text typed while a shell's job ignores its input,
//! because the shell reads it once the job ends.

use std::path::Path;

use crate::platform::tty::line_mode;
use crate::platform::{process, system};
use crate::protocol::MemberType;
use crate::protocol::text::excerpt;

const MAX_NAME_CHARS: usize = 40;

const SHELLS: [&str; 16] = [
    "sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "nu", "elvish",
    "xonsh", "pwsh", "rbash", "yash",
];

/// The interpreters, whose first operand names the real program.
const INTERPRETERS: [&str; 6] = ["node", "bun", "deno", "python", "ruby", "perl"];

/// These programs read a terminal, and take what they read for commands or answers.
const COMMAND_READERS: &[&str] = &[
    "rm",
    "cp",
    "mv",
    "passwd",
    "script",
    "screen",
    "zellij",
    "vi",
    "vim",
    "nvim",
    "nano",
    "emacs",
    "hx",
    "less",
    "more",
    "man",
    "top",
    "htop",
    "git",
    "ssh",
    "mosh-client",
    "su",
    "sudo",
    "docker",
    "psql",
    "mysql",
    "sqlite3",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Foreground {
    /// tmux has forked, and the pane's program is not running yet.
    Starting,
    /// A shell's prompt.
    Shell(String),
    /// The program that the pane was made for. The pane closes when it ends.
    PaneProgram(String),
    /// A program started from the pane's shell.
    Job { name: String, input: InputMode },
}

/// A login shell's name starts with `-`, which is left out too.
fn base_name(word: &str) -> &str {
    word.rsplit('/')
        .next()
        .unwrap_or(word)
        .trim_start_matches('-')
}

/// The script or command that a shell was told to run. `None` if it takes commands from its input.
fn shell_operand<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    let mut arguments = arguments.iter();
    let mut runs_string = false;
    while let Some(&argument) = arguments.next() {
        match argument.strip_prefix(['-', '+']) {
            // These options take a value.
            Some("o" | "O" | "C" | "-rcfile" | "-init-file" | "-init-command") => {
                arguments.next();
            }
            Some(long) if long.starts_with('-') => {}
            // `-c` runs its operand as a command line, and `-s` reads commands from the input.
            Some(flags) if flags.contains('c') => runs_string = true,
            Some(flags) if flags.contains('s') => return None,
            Some(_) => {}
            None if runs_string => return argument.split_whitespace().find(|word| *word != "exec"),
            None => return Some(argument),
        }
    }
    None
}

/// The program that a command line runs, looking through interpreters. `None` for a prompt.
fn program_name(argv: &[&str]) -> Option<String> {
    let (first, arguments) = argv.split_first()?;
    let name = base_name(first);
    let operand = if SHELLS.contains(&name) {
        shell_operand(arguments)?
    } else if is_interpreter(name) {
        let runs_inline_code = arguments.contains(&"-c") || arguments.contains(&"-e");
        if runs_inline_code {
            return Some(name.to_owned());
        }
        arguments
            .iter()
            .find(|argument| !argument.starts_with('-'))?
    } else {
        name
    };

    let name = base_name(operand);
    Some(excerpt(
        name.strip_suffix(".js").unwrap_or(name),
        MAX_NAME_CHARS,
    ))
}

fn is_interpreter(name: &str) -> bool {
    let without_version = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    // On macOS, Python's process is called `Python`.
    INTERPRETERS.contains(&without_version.to_lowercase().as_str())
}

impl Foreground {
    /// Finds the pane's foreground program. `command` is tmux's name for it. That bare name cannot
    /// tell a shell's prompt from a script, so it is used only if the command line cannot be read.
    pub fn of(pane_pid: u32, tty: &Path, command: &str) -> Self {
        let leader = process::terminal_group(pane_pid);
        let words = leader.map(system::command_line).unwrap_or_default();
        let mut argv: Vec<&str> = words.iter().map(String::as_str).collect();
        if argv.is_empty() {
            argv.push(command);
        }

        match program_name(&argv) {
            Some(name) if name.is_empty() || name.starts_with("tmux") => Self::Starting,
            Some(name) if leader == Some(pane_pid) => Self::PaneProgram(name),
            Some(name) => Self::Job {
                name,
                input: InputMode::of(pane_pid, tty),
            },
            None => Self::Shell(excerpt(base_name(argv[0]), MAX_NAME_CHARS)),
        }
    }

    /// The program's name, if it could be an agent. Registration saves this as the program to
    /// expect.
    pub fn agent(&self) -> Option<&str> {
        match self {
            Self::PaneProgram(name) => Some(name),
            Self::Job { name, input }
                if input.is_reading() && !COMMAND_READERS.contains(&name.as_str()) =>
            {
                Some(name)
            }
            Self::Job { .. } | Self::Shell(_) | Self::Starting => None,
        }
    }

    /// Why no key may be sent now. `expected` is the program that was there at registration.
    pub fn hazard(&self, expected: Option<&str>) -> Option<String> {
        match self {
            Self::Starting => Some("the pane is still starting".into()),
            Self::Shell(name) => Some(format!(
                "the pane is at a {name} prompt; start the agent there"
            )),
            Self::PaneProgram(name) => {
                // A pane that was made for ssh or docker may well have an agent behind it, so only
                // a change to such a program counts.
                let expected = expected?;
                if expected == name || !COMMAND_READERS.contains(&name.as_str()) {
                    return None;
                }
                Some(format!("the pane is running {name}, not {expected}"))
            }
            Self::Job {
                name,
                input: InputMode::Unknown,
            } => Some(format!(
                "this system does not tell whether {name} reads its input; start it with desk run"
            )),
            Self::Job { .. } if self.is_acceptable_agent(expected) => None,
            Self::Job { name, .. } => {
                let expected = expected.unwrap_or("an agent that reads its input");
                Some(format!("the pane is running {name}, not {expected}"))
            }
        }
    }

    /// Any known agent program may take the place of the one that is expected.
    fn is_acceptable_agent(&self, expected: Option<&str>) -> bool {
        let Some(name) = self.agent() else {
            return false;
        };
        MemberType::of_program(name).is_some() || expected.is_none_or(|expected| expected == name)
    }
}

/// How a terminal's foreground program is reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputMode {
    Keys,
    Lines,
    Nothing,
    /// It reads lines or nothing, and the system does not tell which.
    Unknown,
}

impl InputMode {
    pub fn of(pane_pid: u32, tty: &Path) -> Self {
        if line_mode(tty).is_none() {
            return Self::Keys;
        }
        match process::terminal_group(pane_pid).and_then(system::waits_on_terminal) {
            Some(true) => Self::Lines,
            Some(false) => Self::Nothing,
            None => Self::Unknown,
        }
    }

    pub fn is_reading(self) -> bool {
        matches!(self, Self::Keys | Self::Lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_are_told_from_scripts() {
        for prompt in [
            "-bash",
            "/bin/sh",
            "zsh -l",
            "bash --rcfile x -i",
            "bash -o vi",
            "sh -s a",
            "python3",
            "/MacOS/Python",
        ] {
            assert_eq!(
                program_name(&prompt.split(' ').collect::<Vec<_>>()),
                None,
                "{prompt}"
            );
        }
        for (argv, name) in [
            (&["bash", "./agent.sh"][..], "agent.sh"),
            (&["sh", "-c", "exec cat > out"], "cat"),
            (&["node", "--no-warnings", "/lib/codex.js"], "codex"),
            (&["python3.11", "-u", "bot.py"], "bot.py"),
            (&["/bin/claude", "-c"], "claude"),
        ] {
            assert_eq!(program_name(argv).as_deref(), Some(name));
        }
    }

    #[test]
    fn only_the_expected_job_gets_keys() {
        let job = |name: &str, input| Foreground::Job {
            name: name.into(),
            input,
        };
        assert_eq!(job("bot.py", InputMode::Lines).hazard(Some("bot.py")), None);
        assert_eq!(job("codex", InputMode::Lines).hazard(Some("claude")), None);
        assert_eq!(job("cat", InputMode::Lines).hazard(None), None);
        assert!(
            job("cat", InputMode::Lines)
                .hazard(Some("claude"))
                .is_some()
        );
        assert!(job("sleep", InputMode::Nothing).hazard(None).is_some());
        assert!(job("vim", InputMode::Lines).hazard(None).is_some());
        let unknown = job("bot.py", InputMode::Unknown).hazard(Some("bot.py"));
        assert!(
            unknown
                .unwrap()
                .contains("does not tell whether bot.py reads")
        );
    }
}
