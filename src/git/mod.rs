//! Runs the `git` program.
//!
//! No run goes on for ever, and none runs a hook. Reading refs and objects costs no run, since one
//! process answers all such questions: see [`Objects`].

mod commit;
mod history;
mod merge;
mod objects;
mod process;
mod prose;
mod restore;
mod session;
pub mod settings;
pub mod target;
mod tree;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

pub use commit::Signing;
pub use merge::Merge;
pub use objects::Objects;
use session::{GitDirs, SessionCache};
use settings::GitSettings;
pub use tree::{EntryKind, TreeChange, TreeEntry};

use crate::environment::Environment;
use crate::protocol::team::Oid;
use crate::protocol::text;
use crate::{Error, Result};

/// With these settings git runs no hook or helper, leaves nothing in the background, streams large
/// files, and syncs what it commits, so that a snapshot survives a power cut.
const SETTINGS: [&str; 14] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=committed,reference",
    "core.fsyncMethod=batch",
    "core.bigFileThreshold=32m",
    "core.packedGitLimit=256m",
    "core.packedGitWindowSize=32m",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "diff.ignoreSubmodules=none",
    "core.logAllRefUpdates=true",
    "advice.addEmbeddedRepo=false",
];

/// A large checkout through a filter takes minutes, so no shorter limit is safe for every run.
pub const LONGEST_TIMEOUT: Duration = Duration::from_mins(10);

/// Starts a command of the user's in their own checkout, wherever git itself is working.
const IN_CHECKOUT: &str =
    "cd \"$DESK_CHECKOUT\" || exit; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE";

const PATHS_FROM_INPUT: [&str; 2] = ["-z", "--stdin"];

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
    timeout: Duration,
    /// What all clones know of the repository.
    cache: Arc<SessionCache>,
}

/// The result of a command that exits with 0 for yes, and with 1 for no.
pub struct GitAnswer {
    pub is_yes: bool,
    pub stdout: Vec<u8>,
}

impl Git {
    pub fn new(checkout: &Path, mut env: Environment) -> Self {
        env.set("LC_ALL", "C");
        env.set("GIT_OPTIONAL_LOCKS", "0");
        // Nobody is there to answer a prompt of git's, of ssh's or of a credential manager's.
        env.set("GIT_TERMINAL_PROMPT", "0");
        env.set("SSH_ASKPASS", "false");
        env.set("SSH_ASKPASS_REQUIRE", "force");
        env.set("GCM_INTERACTIVE", "never");
        env.set("DESK_CHECKOUT", checkout);
        let git = Self {
            dir: checkout.into(),
            cache: Arc::new(SessionCache::new(checkout, env.clone())),
            env,
            options: Vec::new(),
            lock: None,
            timeout: LONGEST_TIMEOUT,
        };
        SETTINGS.into_iter().fold(git, Self::with_config)
    }

    /// Runs git in another repository, with the same environment and time limit.
    #[must_use]
    pub fn in_other_repository(&self, checkout: &Path) -> Self {
        Self::new(checkout, self.env.clone()).with_timeout(self.timeout)
    }

    #[must_use]
    pub fn in_dir(&self, dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            ..self.clone()
        }
    }

    /// Runs git in `dir`, which it takes for the top of its checkout.
    #[must_use]
    pub fn in_work_tree(&self, dir: &Path) -> Self {
        self.in_dir(dir).with_env("GIT_WORK_TREE", dir)
    }

    /// Runs git on all the files of another folder, with this repository and an index of its own.
    /// It never reads a `.git` in that folder.
    pub fn on_files(&self, dir: &Path, index: &Path) -> Result<Self> {
        Ok(self
            .in_work_tree(dir)
            .with_filters_in_checkout()?
            .with_config("core.sparseCheckout=false")
            .with_config("core.splitIndex=false")
            .with_config("core.ignoreStat=false")
            .with_config("core.untrackedCache=false")
            .with_env("GIT_DIR", &self.dirs()?.own)
            .with_env("GIT_INDEX_FILE", index))
    }

    /// The folder in which git runs.
    pub fn dir(&self) -> &Path {
        &self.dir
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

    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Makes the user's filters run in their checkout. A filter's command may name a script in the
    /// repository, and in a worktree an agent could have rewritten that script.
    pub fn with_filters_in_checkout(mut self) -> Result<Self> {
        for (key, command) in self.settings()?.script_filters() {
            self = self.with_config(format!("{key}={IN_CHECKOUT}; {command}"));
        }
        Ok(self)
    }

    pub fn settings(&self) -> Result<Arc<GitSettings>> {
        Ok(self.cache.current(self.timeout)?.settings.clone())
    }

    /// This works outside a repository too.
    pub fn version(&self) -> Result<String> {
        Ok(trimmed_text(&self.cache.run(&["version"], self.timeout)?))
    }

    pub fn dirs(&self) -> Result<&GitDirs> {
        self.cache.dirs(self.timeout)
    }

    pub fn objects(&self) -> Result<Arc<Objects>> {
        Ok(self.cache.current(self.timeout)?.objects.clone())
    }

    /// Ends the process behind [`Self::objects`] if it is old, so that an idle team keeps none.
    pub fn close_if_old(&self) {
        self.cache.close_if_old();
    }

    fn output(&self, arguments: &[&str]) -> Result<Output> {
        // Git inherits the lock as its standard input.
        let stdin = match self.lock.as_deref().map(File::try_clone) {
            Some(Ok(lock)) => Stdio::from(lock),
            _ => Stdio::null(),
        };
        self.output_from(arguments, stdin)
    }

    fn output_from(&self, arguments: &[&str], stdin: Stdio) -> Result<Output> {
        let mut command = self.cache.command_in(&self.dir, &self.env)?;
        command.args(&self.options);
        // Git runs these whatever `core.hooksPath` says.
        for hook in self.settings()?.hooks() {
            command.args(["-c", &format!("{hook}.enabled=false")]);
        }
        command.args(arguments).stdin(stdin);
        process::output(command, subcommand(arguments), self.timeout)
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
        let output = self.output_from(arguments, input.into())?;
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
        require_answer(arguments, self.output(arguments)?)
    }

    /// Like [`Self::ask`], for a command that reads paths with `-z --stdin`.
    pub fn ask_on_paths(&self, arguments: &[&str], paths: &[PathBuf]) -> Result<GitAnswer> {
        let arguments = [arguments, &PATHS_FROM_INPUT].concat();
        let input = input_file(&join_paths(paths))?;
        require_answer(&arguments, self.output_from(&arguments, input.into())?)
    }

    /// Like [`Self::text`], but returns `None` if the command exits with 1.
    pub fn optional(&self, arguments: &[&str]) -> Result<Option<String>> {
        let answer = self.ask(arguments)?;
        Ok(answer.is_yes.then(|| trimmed_text(&answer.stdout)))
    }

    /// Runs a command that reads paths with `-z --stdin`. With no path, nothing is run.
    pub fn run_on_paths<'a>(
        &self,
        arguments: &[&str],
        paths: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Vec<u8>> {
        let input = join_paths(paths);
        if input.is_empty() {
            return Ok(Vec::new());
        }
        self.run_with_input(&[arguments, &PATHS_FROM_INPUT].concat(), &input)
    }

    /// Runs a command that takes patterns, and has it take each of these paths literally.
    pub fn run_on_pathspecs<'a>(
        &self,
        arguments: &[&str],
        paths: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        let from_input = ["--pathspec-from-file=-", "--pathspec-file-nul"];
        let git = self.clone().with_env("GIT_LITERAL_PATHSPECS", "1");
        git.run_with_input(&[arguments, &from_input].concat(), &join_paths(paths))?;
        Ok(())
    }

    /// Returns the object that a ref or a revision names, or `None` if there is none.
    pub fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        // Each checkout has a `HEAD` of its own, and the reader knows only that of the first.
        if self.dir == self.cache.checkout && self.env.get("GIT_DIR").is_none() {
            return self.objects()?.resolve(name);
        }
        let id = self.optional(&["rev-parse", "--verify", "--quiet", name])?;
        id.map(|id| id.parse()).transpose()
    }

    pub fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.objects()?.tree_of(commit)
    }

    pub fn is_ancestor(&self, earlier: &Oid, later: &Oid) -> Result<bool> {
        if self.objects()?.is_recent_ancestor(earlier, later)? {
            return Ok(true);
        }
        let arguments = [
            "merge-base",
            "--is-ancestor",
            earlier.as_str(),
            later.as_str(),
        ];
        Ok(self.ask(&arguments)?.is_yes)
    }

    /// Lists the files that differ between two commits or trees.
    pub fn diff(&self, from: &Oid, to: &Oid) -> Result<Vec<TreeChange>> {
        self.objects()?.diff(from, to)
    }
}

fn command_in(program: &Path, dir: &Path, env: &Environment) -> Result<Command> {
    if !dir.is_dir() {
        return Err(
            Error::failed(format!("the folder {} is gone", dir.display()))
                .hint("if the repository has moved, run desk up in its new place"),
        );
    }
    let mut command = Command::new(program);
    // A Ctrl-C must not stop git halfway through a checkout.
    env.apply(&mut command).current_dir(dir).process_group(0);
    Ok(command)
}

fn subcommand<'a>(arguments: &[&'a str]) -> &'a str {
    arguments.first().unwrap_or(&"")
}

fn join_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    let mut joined = Vec::new();
    for path in paths {
        joined.extend_from_slice(path.as_os_str().as_bytes());
        joined.push(0);
    }
    joined
}

/// Splits the output of a command that prints paths with `-z`.
pub fn split_paths(output: &[u8]) -> BTreeSet<PathBuf> {
    let fields = output.split(|byte| *byte == 0);
    fields
        .filter(|field| !field.is_empty())
        .map(|field| OsStr::from_bytes(field).into())
        .collect()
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

fn require_answer(arguments: &[&str], output: Output) -> Result<GitAnswer> {
    if !matches!(output.status.code(), Some(0 | 1)) {
        return Err(failure(arguments, &output));
    }
    Ok(GitAnswer {
        is_yes: output.status.success(),
        stdout: output.stdout,
    })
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
    let subcommand = subcommand(arguments);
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
