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

/// No hook or helper runs, nothing stays in the background, and a snapshot outlasts a power cut.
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

/// These filters are programs of their own, which run nothing from the folder that they work in.
const STANDALONE_FILTERS: [&str; 3] = ["git-lfs", "git lfs", "git-crypt"];

#[derive(Clone)]
pub struct Git {
    dir: PathBuf,
    pub env: Environment,
    options: Vec<OsString>,
    lock: Option<Arc<File>>,
    /// Git has been found not to know who the user is.
    is_nameless: Arc<AtomicBool>,
    /// The user's settings for the repository, once they have been read.
    config: Arc<OnceLock<Vec<(String, String)>>>,
}

/// Splits what git prints with `-z`.
pub fn fields(output: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(output)
        .split_terminator('\0')
        .map(Into::into)
        .collect()
}

/// A file with no name that holds `bytes`, and is read from its start.
pub fn input_file(bytes: &[u8]) -> Result<File> {
    let write = || -> std::io::Result<File> {
        let mut file = tempfile::tempfile()?;
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file)
    };
    write().map_err(|cause| Error::io("write in", &std::env::temp_dir(), cause))
}

fn failure(arguments: &[&str], Output { status, stderr, .. }: &Output) -> Error {
    let said = String::from_utf8_lossy(stderr);
    let said = Vec::from_iter(said.lines().filter(|line| !line.starts_with("hint:"))).join(" ");
    let said = if said.is_empty() {
        status.to_string()
    } else {
        text::excerpt(&said, 400)
    };
    Error::failed(format!(
        "git {} has failed: {said}",
        arguments.first().unwrap_or(&"")
    ))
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
            is_nameless: Arc::default(),
            config: Arc::default(),
        };
        SETTINGS.into_iter().fold(git, Self::setting)
    }

    #[must_use]
    pub fn at(&self, dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            ..self.clone()
        }
    }

    #[must_use]
    pub fn setting(mut self, setting: impl Into<OsString>) -> Self {
        self.options.extend(["-c".into(), setting.into()]);
        self
    }

    #[must_use]
    pub fn with(mut self, variable: &str, value: impl Into<OsString>) -> Self {
        self.env.set(variable, value);
        self
    }

    /// Git goes on if we are killed. With this it keeps the lock, so our successor waits for it.
    #[must_use]
    pub fn holding(self, lock: &File) -> Self {
        Self {
            lock: lock.try_clone().ok().map(Arc::new),
            ..self
        }
    }

    /// The user's settings, as keys and values. Of two with one key, the later counts.
    pub fn config(&self) -> Result<impl Iterator<Item = (&str, &str)>> {
        if self.config.get().is_none() {
            let plain = Self {
                options: Vec::new(),
                ..self.clone()
            };
            let arguments = ["config", "--list", "-z"];
            let output = plain.spawn(&arguments, Stdio::null())?;
            if !output.status.success() {
                return Err(failure(&arguments, &output));
            }
            let split = |entry: String| {
                let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
                (key.to_owned(), value.to_owned())
            };
            let _ = self
                .config
                .set(fields(&output.stdout).into_iter().map(split).collect());
        }
        Ok(self
            .config
            .get()
            .into_iter()
            .flatten()
            .map(|(key, value)| (&key[..], &value[..])))
    }

    /// For a folder whose files agents write. A filter's command may name a script of the
    /// repository's, so it runs in `checkout`, which has the user's own copy of that script.
    pub fn filtering_in(mut self, checkout: &Path) -> Result<Self> {
        let mut settings = Vec::new();
        for (key, command) in self.config()? {
            let is_filter = key.starts_with("filter.")
                && [".clean", ".smudge", ".process"]
                    .iter()
                    .any(|end| key.ends_with(end));
            let is_standalone = STANDALONE_FILTERS.iter().any(|name| command.contains(name));
            if is_filter && !is_standalone && !command.is_empty() {
                let moved =
                    "cd \"$DESK_CHECKOUT\" || exit; unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE";
                settings.push(format!("{key}={moved}; {command}"));
            }
        }
        self.env.set("DESK_CHECKOUT", checkout);
        Ok(settings.into_iter().fold(self, Self::setting))
    }

    fn output(&self, arguments: &[&str]) -> Result<Output> {
        let lock = self.lock.as_ref().and_then(|lock| lock.try_clone().ok());
        self.without_hooks()?
            .spawn(arguments, lock.map_or_else(Stdio::null, Stdio::from))
    }

    /// Since 2.54, git also takes hooks from its settings, whatever `core.hooksPath` says.
    fn without_hooks(&self) -> Result<Self> {
        let mut git = self.clone();
        for (key, _) in self.config()? {
            if let Some(hook) = key
                .strip_suffix(".command")
                .filter(|it| it.starts_with("hook."))
            {
                git = git.setting(format!("{hook}.enabled=false"));
            }
        }
        Ok(git)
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

    /// For a command that answers no by exiting 1.
    pub fn ask(&self, arguments: &[&str]) -> Result<(bool, Vec<u8>)> {
        match self.output(arguments)? {
            output if matches!(output.status.code(), Some(0 | 1)) => {
                Ok((output.status.success(), output.stdout))
            }
            output => Err(failure(arguments, &output)),
        }
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.output(arguments)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(failure(arguments, &output))
        }
    }

    /// Runs a command that reads this file from its start.
    pub fn run_on(&self, arguments: &[&str], mut input: File) -> Result<Vec<u8>> {
        input
            .rewind()
            .map_err(|cause| Error::failed(format!("cannot give git its input: {cause}")))?;
        let output = self.without_hooks()?.spawn(arguments, input.into())?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(failure(arguments, &output))
        }
    }

    pub fn run_with(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        self.run_on(arguments, input_file(input)?)
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments)?)
            .trim_end_matches('\n')
            .into())
    }

    pub fn paths(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(fields(&self.run(arguments)?))
    }

    /// `None` if the command answers no.
    pub fn optional(&self, arguments: &[&str]) -> Result<Option<String>> {
        let (is_yes, output) = self.ask(arguments)?;
        Ok(is_yes.then(|| {
            String::from_utf8_lossy(&output)
                .trim_end_matches('\n')
                .into()
        }))
    }

    pub fn resolve(&self, name: &str) -> Result<Option<Oid>> {
        self.optional(&["rev-parse", "--verify", "--quiet", name])?
            .map(|id| id.parse())
            .transpose()
    }

    pub fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.text(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")])?
            .parse()
    }

    pub fn is_ancestor(&self, earlier: &Oid, later: &Oid) -> Result<bool> {
        Ok(self
            .ask(&[
                "merge-base",
                "--is-ancestor",
                earlier.as_str(),
                later.as_str(),
            ])?
            .0)
    }

    /// The files that differ between two commits or trees. `options` may narrow that.
    pub fn changed(&self, from: &Oid, to: &Oid, options: &[&str]) -> Result<Vec<String>> {
        let start = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--no-renames",
            from.as_str(),
            to.as_str(),
        ];
        self.paths(&[&start, options].concat())
    }

    /// Merges two commits, and touches no file. With conflicts, the tree has their markers.
    pub fn merge(&self, ours: &Oid, theirs: &Oid) -> Result<Merge> {
        let options = [
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
        ];
        let (is_clean, output) =
            self.ask(&[&options[..], &[ours.as_str(), theirs.as_str()]].concat())?;
        let mut fields = fields(&output).into_iter();
        let missing = || {
            Error::failed(format!(
                "git cannot merge {} with {}",
                theirs.short(),
                ours.short()
            ))
        };
        let tree = fields.next().ok_or_else(missing)?.parse()?;
        Ok(Merge {
            tree,
            conflicts: (!is_clean).then(|| fields.collect()),
        })
    }

    /// Makes a commit as the user, or as desk if git does not know the user.
    pub fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let mut arguments = vec!["commit-tree", "--no-gpg-sign", tree.as_str(), "-m", message];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        if !self.is_nameless.load(Ordering::Relaxed)
            && let Ok(commit) = self
                .clone()
                .setting("user.useConfigOnly=true")
                .text(&arguments)
        {
            return commit.parse();
        }
        let commit = self
            .clone()
            .setting("user.name=desk")
            .setting("user.email=desk@localhost")
            .text(&arguments)?;
        self.is_nameless.store(true, Ordering::Relaxed);
        commit.parse()
    }
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub tree: Oid,
    /// The files that are in conflict. Git names none for some conflicts between folders.
    pub conflicts: Option<Vec<String>>,
}

/// Names files for a reader, and only the first few of many.
pub fn list(files: &[String]) -> String {
    const MAX_NAMED: usize = 20;
    let named = files
        .iter()
        .take(MAX_NAMED)
        .map(|file| format!("`{}`", text::excerpt(file, 200)));
    match (
        Vec::from_iter(named).join(", "),
        files.len().saturating_sub(MAX_NAMED),
    ) {
        (named, _) if named.is_empty() => "folders that were moved".into(),
        (named, 0) => named,
        (named, more) => format!("{named} and {more} more files"),
    }
}
