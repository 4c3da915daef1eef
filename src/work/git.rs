//! Runs the `git` program.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::environment::Environment;
use crate::protocol::team::Oid;
use crate::protocol::text;
use crate::{Error, Result};

/// With these settings git runs no hook or helper, leaves nothing in the background, and syncs
/// what it commits, so that a snapshot survives a power cut.
const SETTINGS: [&str; 11] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=committed,reference",
    "core.fsyncMethod=batch",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "diff.ignoreSubmodules=none",
    "core.logAllRefUpdates=true",
    "advice.addEmbeddedRepo=false",
];

/// These filters are installed programs, which run no script from the folder that they work in.
const STANDALONE_FILTERS: [&str; 2] = ["git-lfs", "git-crypt"];

/// How many files a message names before it counts the rest.
const MAX_LISTED_FILES: usize = 20;

/// How to run git: in which folder, and with which environment and settings.
#[derive(Clone)]
pub struct Git {
    dir: PathBuf,
    pub env: Environment,
    /// The arguments that go before the subcommand.
    options: Vec<OsString>,
    /// The lock that each git process inherits. See [`Self::with_lock`].
    lock: Option<Arc<File>>,
    /// A commit has shown that git does not know the user's name and address.
    lacks_identity: Arc<AtomicBool>,
    /// The user's settings for the repository, once they have been read.
    config: Arc<OnceLock<Vec<(String, String)>>>,
}

/// The result of a command that exits with 0 for yes, and with 1 for no.
pub struct GitAnswer {
    pub is_yes: bool,
    pub stdout: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub tree: Oid,
    /// The files in conflict, or `None` for a clean merge. The list is empty for some conflicts
    /// between folders, where git names no file.
    pub conflicts: Option<Vec<String>>,
}

impl Git {
    pub fn new(dir: &Path, mut env: Environment) -> Self {
        env.set("LC_ALL", "C");
        env.set("GIT_OPTIONAL_LOCKS", "0");
        env.set("GIT_TERMINAL_PROMPT", "0");
        let git = Self {
            dir: dir.into(),
            env,
            options: Vec::new(),
            lock: None,
            lacks_identity: Arc::default(),
            config: Arc::default(),
        };
        SETTINGS.into_iter().fold(git, Self::with_config)
    }

    #[must_use]
    pub fn in_dir(&self, dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            ..self.clone()
        }
    }

    /// Adds a setting of the form `key=value`.
    #[must_use]
    pub fn with_config(mut self, setting: impl Into<OsString>) -> Self {
        self.options.extend(["-c".into(), setting.into()]);
        self
    }

    #[must_use]
    pub fn with_env(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.env.set(variable, value);
        self
    }

    /// Lets git inherit a lock. If desk is killed, its git goes on running. That git then still
    /// holds the lock, so the next desk waits until it has finished.
    #[must_use]
    pub fn with_lock(self, lock: &File) -> Self {
        Self {
            lock: lock.try_clone().ok().map(Arc::new),
            ..self
        }
    }

    /// Makes the user's filters run in `checkout`. A filter's command may name a script in the
    /// repository, and in a worktree an agent could have rewritten that script.
    pub fn with_filters_in(mut self, checkout: &Path) -> Result<Self> {
        let prelude = "cd \"$DESK_CHECKOUT\" || exit; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE";
        let mut settings = Vec::new();
        for (key, command) in self.config()? {
            if is_filter_command(key) && !is_standalone_filter(command) && !command.is_empty() {
                settings.push(format!("{key}={prelude}; {command}"));
            }
        }
        self.env.set("DESK_CHECKOUT", checkout);
        Ok(settings.into_iter().fold(self, Self::with_config))
    }

    /// The user's settings, as keys and values. If a key is repeated, its last value counts.
    pub fn config(&self) -> Result<impl Iterator<Item = (&str, &str)>> {
        let settings = if let Some(settings) = self.config.get() {
            settings
        } else {
            let settings = self.read_config()?;
            self.config.get_or_init(|| settings)
        };
        Ok(settings
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str())))
    }

    fn read_config(&self) -> Result<Vec<(String, String)>> {
        let without_our_settings = Self {
            options: Vec::new(),
            ..self.clone()
        };
        let arguments = ["config", "--list", "-z"];
        let output = without_our_settings.spawn(&arguments, Stdio::null())?;
        let stdout = require_success(&arguments, output)?;

        let mut settings = Vec::new();
        for entry in split_fields(&stdout) {
            // A key with no value means true.
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            settings.push((key.to_owned(), value.to_owned()));
        }
        Ok(settings)
    }

    /// Since 2.54, git also takes hooks from its settings, whatever `core.hooksPath` says.
    fn without_hooks(&self) -> Result<Self> {
        let mut git = self.clone();
        for (key, _) in self.config()? {
            if let Some(hook) = key.strip_suffix(".command")
                && hook.starts_with("hook.")
            {
                git = git.with_config(format!("{hook}.enabled=false"));
            }
        }
        Ok(git)
    }

    fn output(&self, arguments: &[&str]) -> Result<Output> {
        // Git inherits the lock as its standard input.
        let stdin = match self.lock.as_deref().map(File::try_clone) {
            Some(Ok(lock)) => Stdio::from(lock),
            _ => Stdio::null(),
        };
        self.without_hooks()?.spawn(arguments, stdin)
    }

    fn spawn(&self, arguments: &[&str], stdin: Stdio) -> Result<Output> {
        if !self.dir.is_dir() {
            return Err(
                Error::failed(format!("the folder {} is gone", self.dir.display()))
                    .hint("if the repository has moved, run desk up in its new place"),
            );
        }

        let mut command = Command::new("git");
        self.env
            .apply(&mut command)
            .args(&self.options)
            .args(arguments)
            .current_dir(&self.dir);
        // A Ctrl-C must not stop git halfway through a checkout.
        command.process_group(0).stdin(stdin);
        command.output().map_err(|cause| {
            Error::failed(format!("cannot run git: {cause}")).hint("install git 2.39 or newer")
        })
    }

    /// Runs a command that must succeed, and returns its output.
    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        require_success(arguments, self.output(arguments)?)
    }

    /// Runs a command that reads `input` from its start.
    pub fn run_with_file(&self, arguments: &[&str], mut input: File) -> Result<Vec<u8>> {
        input
            .rewind()
            .map_err(|cause| Error::failed(format!("cannot give git its input: {cause}")))?;
        let output = self.without_hooks()?.spawn(arguments, input.into())?;
        require_success(arguments, output)
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.run_with_file(arguments, input_file(input)?)
    }

    /// Runs a command, and returns its output without the final newline.
    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(trimmed_text(&self.run(arguments)?))
    }

    /// Runs a command that has the option `-z`, and splits its output.
    pub fn fields(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(split_fields(&self.run(arguments)?))
    }

    /// Runs a command for which the exit status 1 is an answer, and no error.
    pub fn ask(&self, arguments: &[&str]) -> Result<GitAnswer> {
        let output = self.output(arguments)?;
        if !matches!(output.status.code(), Some(0 | 1)) {
            return Err(failure(arguments, &output));
        }
        Ok(GitAnswer {
            is_yes: output.status.success(),
            stdout: output.stdout,
        })
    }

    /// Like [`Self::text`], but returns `None` if the command exits with 1.
    pub fn optional(&self, arguments: &[&str]) -> Result<Option<String>> {
        let answer = self.ask(arguments)?;
        Ok(answer.is_yes.then(|| trimmed_text(&answer.stdout)))
    }

    /// Returns the object that a ref or a revision names, or `None` if there is none.
    pub fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        let id = self.optional(&["rev-parse", "--verify", "--quiet", name])?;
        id.map(|id| id.parse()).transpose()
    }

    pub fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.text(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")])?
            .parse()
    }

    pub fn is_ancestor(&self, earlier: &Oid, later: &Oid) -> Result<bool> {
        let arguments = [
            "merge-base",
            "--is-ancestor",
            earlier.as_str(),
            later.as_str(),
        ];
        Ok(self.ask(&arguments)?.is_yes)
    }

    /// Lists the files that differ between two commits or trees. `options` may narrow the list.
    pub fn changed(&self, from: &Oid, to: &Oid, options: &[&str]) -> Result<Vec<String>> {
        let mut arguments = vec!["diff-tree", "-r", "-z", "--name-only", "--no-renames"];
        arguments.extend([from.as_str(), to.as_str()]);
        arguments.extend(options);
        self.fields(&arguments)
    }

    /// Merges two commits, and touches no file. With conflicts, the tree has their markers.
    pub fn merge(&self, ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let answer = self.ask(&[
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
            ours.as_str(),
            theirs.as_str(),
        ])?;

        let mut fields = split_fields(&answer.stdout).into_iter();
        let Some(tree) = fields.next() else {
            let message = format!("git cannot merge {} with {}", theirs.short(), ours.short());
            return Err(Error::failed(message));
        };
        let has_conflicts = !answer.is_yes;
        Ok(Merge {
            tree: tree.parse()?,
            conflicts: has_conflicts.then(|| fields.collect()),
        })
    }

    /// Makes a commit as the user, or as desk if git does not know the user.
    pub fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", tree.as_str(), "-m", message];
        for parent in parents {
            arguments.extend(["-p", parent.as_str()]);
        }

        // `useConfigOnly` makes git fail where it would otherwise guess a name and an address. The
        // failure is remembered, so later commits skip this try.
        if !self.lacks_identity.load(Ordering::Relaxed) {
            let as_user = self.clone().with_config("user.useConfigOnly=true");
            if let Ok(commit) = as_user.text(&arguments) {
                return commit.parse();
            }
        }

        let as_desk = self
            .clone()
            .with_config("user.name=desk")
            .with_config("user.email=desk@localhost");
        let commit = as_desk.text(&arguments)?;
        self.lacks_identity.store(true, Ordering::Relaxed);
        commit.parse()
    }
}

fn is_filter_command(key: &str) -> bool {
    let suffixes = [".clean", ".smudge", ".process"];
    key.starts_with("filter.") && suffixes.iter().any(|suffix| key.ends_with(suffix))
}

fn split_fields(output: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(output)
        .split_terminator('\0')
        .map(Into::into)
        .collect()
}

fn trimmed_text(output: &[u8]) -> String {
    String::from_utf8_lossy(output)
        .trim_end_matches('\n')
        .into()
}

fn require_success(arguments: &[&str], output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(failure(arguments, &output))
    }
}

fn failure(arguments: &[&str], output: &Output) -> Error {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<&str> = stderr
        .lines()
        .filter(|line| !line.starts_with("hint:"))
        .collect();
    let message = lines.join(" ");
    let reason = if message.is_empty() {
        output.status.to_string()
    } else {
        text::excerpt(&message, 400)
    };
    let subcommand = arguments.first().unwrap_or(&"");
    Error::failed(format!("git {subcommand} has failed: {reason}"))
}

/// Writes `bytes` to an unnamed file, which a child process can read as its standard input.
pub fn input_file(bytes: &[u8]) -> Result<File> {
    let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
    let mut file = tempfile::tempfile().map_err(failed)?;
    file.write_all(bytes).map_err(failed)?;
    file.rewind().map_err(failed)?;
    Ok(file)
}

/// Formats keys and values as a git config file.
pub fn config_text<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::new();
    for (key, value) in settings {
        let Some((section, name)) = key.rsplit_once('.') else {
            continue;
        };
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => section.to_owned(),
        };
        text += &format!("[{header}]\n\t{name} = {}\n", quote(value));
    }
    text
}

fn quote(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}

/// Lists files for a message, and only the first few of many.
pub fn list(files: &[String]) -> String {
    if files.is_empty() {
        // Git names no file for some conflicts between folders.
        return "folders that were moved".into();
    }

    let mut names = Vec::new();
    for file in files.iter().take(MAX_LISTED_FILES) {
        names.push(format!("`{}`", text::excerpt(file, 200)));
    }
    let listed = names.join(", ");
    match files.len() - names.len() {
        0 => listed,
        more => format!("{listed} and {more} more files"),
    }
}

/// Whether a filter's command runs one of [`STANDALONE_FILTERS`] and nothing else. A relative path
/// does not count, since it leads into the worktree.
fn is_standalone_filter(command: &str) -> bool {
    if command.contains([';', '&', '|', '$', '`', '<', '>', '(', '\n']) {
        return false;
    }
    let words = shlex::split(command).unwrap_or_default();
    let program = match words.as_slice() {
        [git, verb, ..] if git == "git" => format!("git-{verb}"),
        [program, ..] => program.clone(),
        [] => return false,
    };
    STANDALONE_FILTERS.iter().any(|name| {
        let is_by_full_path = program.starts_with('/') && Path::new(&program).ends_with(name);
        program == *name || is_by_full_path
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_installed_filter_runs_in_the_worktree() {
        for command in [
            "git-lfs clean -- %f",
            "git lfs filter-process",
            "\"git-crypt\" smudge",
            "\"/usr/bin/git-crypt\" clean",
        ] {
            assert!(is_standalone_filter(command), "{command}");
        }
        for command in [
            "./scripts/git-crypt-wrapper.sh",
            "bin/git-lfs clean",
            "sh tools/run.sh git-lfs",
            "./strip.sh | git-lfs clean",
            "git-crypt clean | ./strip.sh",
        ] {
            assert!(!is_standalone_filter(command), "{command}");
        }
    }
}
