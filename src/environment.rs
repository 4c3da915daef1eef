//! The environment variables that a child process gets, and whose they are.
//!
//! A shell's variables often belong to one project: its database, its virtualenv, its keys. They
//! are passed on in memory, and only to work that the user would expect to have them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::protocol::team::variable;
use crate::store::Home;

/// Names the project that a server's variables belong to, if another command started that server.
pub const PROJECT_VARIABLE: &str = "DESK_SERVER_PROJECT";

/// Variables that say which session, message or task a process belongs to. A child that inherited
/// them would act as its parent's session.
const IDENTITY: [&str; 17] = [
    "DESK_API",
    "DESK_TOKEN",
    "DESK_SESSION_ID",
    "DESK_CHANNEL",
    "DESK_MESSAGE_ID",
    "DESK_MESSAGE_IDS",
    "DESK_THREAD",
    "DESK_TASK",
    "DESK_DUTY",
    "DESK_PROCESS_TAG",
    PROJECT_VARIABLE,
    variable::WORKTREE,
    "CODEX_THREAD_ID",
    "CLAUDECODE",
    "CLAUDE_CODE_SESSION_ID",
    "GEMINI_CLI",
    "QWEN_CODE",
];

/// A shell changes these from one command to the next. Agents share a process only if their
/// environments are equal, so these are dropped.
const VOLATILE: [&str; 4] = ["_", "PWD", "OLDPWD", "SHLVL"];

/// Variables that describe the user and the machine, and no project. A final `_` marks a prefix.
const BASIC: [&str; 17] = [
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "LANG",
    "LANGUAGE",
    "LC_",
    "TA_LANGUAGE",
    "TZ",
    "TMPDIR",
    "TMUX",
    "TMUX_TMPDIR",
    "XDG_",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "DBUS_SESSION_BUS_ADDRESS",
];

/// Each names a folder of a project's own programs, which stands on `PATH` too.
const TOOL_FOLDERS: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

/// These say where tools, caches and certificates are. A team's check gets them, since none is a
/// secret.
const TOOLS: &str = "HOME USER LOGNAME SHELL LANG LANGUAGE LC_ALL LC_CTYPE TZ XDG_CACHE_HOME \
    XDG_CONFIG_HOME XDG_DATA_HOME GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM CARGO_HOME \
    RUSTUP_HOME RUSTUP_TOOLCHAIN GOROOT GOPATH JAVA_HOME PYENV_ROOT PYENV_VERSION NVM_DIR VOLTA_HOME \
    ASDF_DIR ASDF_DATA_DIR SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE PIP_CERT \
    CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO";

/// With these, git's helpers find the user's keys, to sign a commit or to fetch.
const KEYS: &str = "DBUS_SESSION_BUS_ADDRESS DISPLAY GH_CONFIG_DIR GIT_SSH GIT_SSH_COMMAND \
    GIT_SSH_VARIANT GNUPGHOME KRB5CCNAME SSH_AUTH_SOCK WAYLAND_DISPLAY XDG_RUNTIME_DIR";

/// How an environment is serialized. A name need not be text, so it cannot be the key of a JSON
/// map.
type Pairs = Vec<(OsString, OsString)>;

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Pairs", into = "Pairs")]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// This process's variables, without those that belong to the session that it runs in.
    pub fn current(home: &Home) -> Self {
        let runs = home.runs_path();
        let is_kept = |(name, value): &(OsString, OsString)| {
            let is_dropped_by_name = IDENTITY.iter().chain(&VOLATILE).any(|own| name == own);
            // `desk run` points some variables at files that it has made for that one terminal.
            let points_into_run = Path::new(value).starts_with(&runs);
            !is_dropped_by_name && !points_into_run
        };
        Self(std::env::vars_os().filter(is_kept).collect())
    }

    /// Those of this process's variables that are named.
    pub fn of_own_variables<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut env = Self::default();
        for name in names {
            if let Some(value) = std::env::var_os(name) {
                env.set(name, value);
            }
        }
        env
    }

    /// Returns the variables for work in `dir` that brings none of its own. A server that was
    /// started from another project gives it only the basic ones.
    pub fn for_work_in(home: &Home, dir: &Path) -> Self {
        let env = Self::current(home);
        match server_project() {
            Some(project) if !is_in_project(dir, &project) => env.without_project(&project),
            _ => env,
        }
    }

    /// Returns `PATH` without the folders that are in the project, or in one of `excluded`.
    fn path_without(&self, project: &Path, mut excluded: Vec<PathBuf>) -> OsString {
        // The "project" may be the user's home folder, or a folder above it. Leaving that out would
        // take away the user's general tools, such as `~/.cargo/bin`.
        let has_user_home = self
            .user_home()
            .is_some_and(|home| home.starts_with(project));
        if !has_user_home {
            excluded.push(project.into());
        }
        let kept = std::env::split_paths(self.get("PATH").unwrap_or_default())
            .filter(|folder| !excluded.iter().any(|outer| folder.starts_with(outer)));
        std::env::join_paths(kept).unwrap_or_default()
    }

    /// Returns the variables for git and a check in another checkout of `project`. They must use
    /// none of the programs in `project` itself.
    pub fn for_tools(&self, project: &Path) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for name in TOOLS.split_whitespace() {
            if let Some(value) = self.text(name) {
                variables.insert(name.into(), value.into());
            }
        }

        let mut outside = self.clone();
        outside.leave_checkout(project);
        let path = outside.get("PATH").unwrap_or_default();
        variables.insert("PATH".into(), path.to_string_lossy().into_owned());
        variables
    }

    /// Returns the variables with which git's helpers find the user's keys.
    pub fn for_keys(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for name in KEYS.split_whitespace() {
            if let Some(value) = self.text(name) {
                variables.insert(name.into(), value.into());
            }
        }
        variables
    }

    /// Removes the programs of the user's own checkout from `PATH`, and any virtualenv that is in
    /// it.
    ///
    /// With that virtualenv, tests in a worktree would import the code in the user's checkout. And
    /// `pip install -e` in the worktree would point the user's virtualenv at the worktree.
    pub fn leave_checkout(&mut self, checkout: &Path) {
        for name in TOOL_FOLDERS {
            if let Some(folder) = self.path(name)
                && folder.starts_with(checkout)
            {
                self.remove(name);
            }
        }

        // A relative folder on `PATH` would be one in the worktree.
        let path = self.path_without(checkout, Vec::new());
        let absolute = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        self.set("PATH", std::env::join_paths(absolute).unwrap_or_default());
    }

    pub fn prepend_to_path(&mut self, folder: &Path) {
        let mut folders = self.path_folders();
        folders.insert(0, folder.to_owned());
        self.set_path(folders);
    }

    /// A folder that is on `PATH` already keeps its place.
    pub fn append_to_path(&mut self, folder: &Path) {
        let mut folders = self.path_folders();
        if !folders.iter().any(|listed| listed == folder) {
            folders.push(folder.to_owned());
            self.set_path(folders);
        }
    }

    fn path_folders(&self) -> Vec<PathBuf> {
        self.get("PATH")
            .map(|path| std::env::split_paths(path).collect())
            .unwrap_or_default()
    }

    fn set_path(&mut self, folders: Vec<PathBuf>) {
        if let Ok(path) = std::env::join_paths(folders) {
            self.set("PATH", path);
        }
    }

    /// Keeps only the basic variables, and the part of `PATH` that is not the project's.
    fn without_project(mut self, project: &Path) -> Self {
        let tool_folders = TOOL_FOLDERS.iter().filter_map(|name| self.path(name));
        let path = self.path_without(project, tool_folders.collect());
        self.0.retain(|name, _| is_basic(&name.to_string_lossy()));
        self.set("PATH", path);
        self
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// The variables whose names and values are text.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
    }

    /// Adds the variables of `other`, which win.
    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from)
    }

    pub fn user_home(&self) -> Option<PathBuf> {
        self.path("HOME").or_else(std::env::home_dir)
    }

    /// The path in the variable `name`, or else `default` in the user's home folder.
    pub fn path_or(&self, name: &str, default: &str) -> PathBuf {
        self.path(name)
            .unwrap_or_else(|| self.user_home().unwrap_or_default().join(default))
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(OsStr::new(name));
    }

    pub fn find_program(&self, program: &str, dir: &Path) -> Option<PathBuf> {
        which::which_in(program, self.get("PATH"), dir).ok()
    }

    /// Gives a command these variables, and no others.
    pub fn apply<'a>(
        &self,
        command: &'a mut std::process::Command,
    ) -> &'a mut std::process::Command {
        command.env_clear().envs(&self.0)
    }
}

/// The project that this server's variables are limited to, if another command started it.
pub fn server_project() -> Option<PathBuf> {
    std::env::var_os(PROJECT_VARIABLE).map(PathBuf::from)
}

fn is_basic(name: &str) -> bool {
    BASIC.iter().any(|basic| {
        let is_prefix = basic.ends_with('_');
        name == *basic || (is_prefix && name.starts_with(basic))
    })
}

/// Whether `dir` is under the project's folder, or in one of its worktrees elsewhere.
///
/// A repository below the project's folder is another project. A worktree or a submodule is not,
/// and is told by its `.git`, which is a file.
fn is_in_project(dir: &Path, project: &Path) -> bool {
    if dir.starts_with(project) {
        let is_in_other_repository = dir
            .ancestors()
            .take_while(|folder| *folder != project)
            .any(|folder| folder.join(".git").is_dir());
        if !is_in_other_repository {
            return true;
        }
    }
    checkouts_of(dir).last().is_some_and(|main| main == project)
}

/// The top of the git checkout that `dir` is in. A checkout of the user's dotfiles is no project.
pub fn checkout_of(dir: &Path) -> Option<&Path> {
    let user = std::env::home_dir();
    let mut folders = dir
        .ancestors()
        .take_while(|folder| Some(*folder) != user.as_deref());
    folders.find(|folder| folder.join(".git").exists())
}

/// Returns the checkout that `dir` is in. If that is a worktree of git's or of a team's, the main
/// checkout follows it.
pub fn checkouts_of(dir: &Path) -> Vec<PathBuf> {
    let Some(top) = checkout_of(dir) else {
        return Vec::new();
    };
    let main = main_of_linked_worktree(top).or_else(|| main_of_team_worktree(top));
    std::iter::once(top.to_owned()).chain(main).collect()
}

/// The git folder of a checkout. Where `.git` is a file, as in a linked worktree, that names it.
///
/// Most commands look for the team of their folder, and a run of git would double their time.
pub fn git_dir_of(top: &Path) -> PathBuf {
    let dot_git = top.join(".git");
    let link = std::fs::read_to_string(&dot_git).unwrap_or_default();
    match link.strip_prefix("gitdir:") {
        Some(path) => top.join(path.trim()),
        None => dot_git,
    }
}

/// The git folder that all checkouts of a repository share.
pub fn common_git_dir_of(top: &Path) -> Option<PathBuf> {
    let git_dir = git_dir_of(top);
    let common = std::fs::read_to_string(git_dir.join("commondir")).unwrap_or_default();
    git_dir.join(common.trim()).canonicalize().ok()
}

/// A repository that is bare, or has its git folder elsewhere, is known by that folder.
fn main_of_linked_worktree(top: &Path) -> Option<PathBuf> {
    // Any folder can claim to be a worktree, so the repository must name it too.
    let git_dir = git_dir_of(top);
    let back_link = std::fs::read_to_string(git_dir.join("gitdir")).ok()?;
    if git_dir.join(back_link.trim()).canonicalize().ok()? != top.join(".git") {
        return None;
    }
    let common = common_git_dir_of(top)?;
    if common.ends_with(".git") {
        return common.parent().map(Path::to_owned);
    }
    Some(common)
}

/// The worktrees of `shop` are in `shop.desk`.
fn main_of_team_worktree(top: &Path) -> Option<PathBuf> {
    let root = top.parent()?;
    if root.extension()? != "desk" {
        return None;
    }
    let checkout = root.with_extension("");
    if !checkout.join(".git").exists() {
        return None;
    }
    Some(main_of_linked_worktree(&checkout).unwrap_or(checkout))
}

impl From<Pairs> for Environment {
    fn from(pairs: Pairs) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<&BTreeMap<String, String>> for Environment {
    fn from(variables: &BTreeMap<String, String>) -> Self {
        Self(
            variables
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

impl From<Environment> for Pairs {
    fn from(environment: Environment) -> Self {
        environment.0.into_iter().collect()
    }
}

/// Shows only the names, since the values may be secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_inside_a_project_is_another_project() {
        let project = tempfile::tempdir().unwrap();
        let at = |path: &str| project.path().join(path);
        for folder in [".git", "other/.git", "worktree"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        std::fs::write(at("worktree/.git"), "gitdir: ../.git").unwrap();
        let found =
            ["src", "worktree/src", "other/src"].map(|dir| is_in_project(&at(dir), project.path()));
        assert_eq!(found, [true, true, false]);
    }
}
