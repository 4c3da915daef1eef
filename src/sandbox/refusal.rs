//! Guesses from a failed command's output whether the sandbox is the cause, and which line of
//! `desk.toml` would let the command through.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::policy::SandboxPolicy;
use crate::environment::Environment;
use crate::platform::path_rules::{PathAccess, PathRules};
use crate::protocol::team::sandbox::HostPattern;
use crate::store::teams::TeamRecord;

/// How tools and libraries say that a path cannot be written.
const UNWRITABLE: [&str; 2] = ["read-only file system", "erofs"];
/// How they say that a path cannot be found or opened. To a command, a hidden path looks like this
/// whether it wanted to read or to write.
const UNREACHABLE: [&str; 10] = [
    "permission denied",
    "eacces",
    "not permitted",
    "no such file",
    "enoent",
    "not found",
    "directory nonexistent",
    "does not exist",
    "cannot open",
    "cannot find",
];

/// One of these words in an error says that the command was about to write.
const WRITING: [&str; 6] = ["create", "mkdir", "touch", "write", "lock", "remove"];

/// How tools say that a proxy has refused them.
const PROXY_FAILURES: [&str; 3] = ["403", "proxy", "tunnel"];
/// How tools say that nothing listens on a port.
const PORT_FAILURES: [&str; 3] = ["refused", "failed to connect", "could not connect"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SandboxRefusal {
    Host(HostPattern),
    /// The path is as a team's file would name it.
    Reading(PathBuf),
    Writing(PathBuf),
}

impl fmt::Display for SandboxRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut explain = |verb: &str, key: &str, entry: String| {
            write!(
                f,
                "the sandbox may not {verb} {entry}. To allow that, add {key} = [{entry:?}] to desk.toml, and run desk up."
            )
        };
        match self {
            Self::Host(host) => explain("reach", "network", host.as_entry().to_string()),
            Self::Reading(path) => explain("read", "readable", path.display().to_string()),
            Self::Writing(path) => explain("write", "writable", path.display().to_string()),
        }
    }
}

impl SandboxRefusal {
    /// Whether the path holds the user's own keys, settings or caches. These should not be opened
    /// just because an agent's code asks for them.
    pub fn is_about_private_files(&self) -> bool {
        match self {
            Self::Host(_) => false,
            Self::Reading(path) => path.to_string_lossy().starts_with("~/."),
            Self::Writing(path) => path.starts_with("~"),
        }
    }
}

fn mentions(line: &str, words: &[&str]) -> bool {
    let line = line.to_ascii_lowercase();
    words.iter().any(|word| line.contains(word))
}

fn words_of(line: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || "'\"`‘’“”()[]<>,;=".contains(c);
    line.split(is_separator)
        .map(|word| word.trim_end_matches([':', '.']))
}

/// Returns the refusal that the output of a failed command points to, if any.
pub fn find(
    team: &TeamRecord,
    policy: &SandboxPolicy,
    refused_hosts: &[HostPattern],
    output: &str,
) -> Option<SandboxRefusal> {
    if let Some(host) = blamed_host(refused_hosts, output) {
        return Some(SandboxRefusal::Host(host.clone()));
    }
    output
        .lines()
        .rev()
        .find_map(|line| refused_port(policy, line).or_else(|| refused_path(team, policy, line)))
}

/// Returns the refused host that seems to have caused the failure.
///
/// A refusal alone proves nothing, since a command carries on if only its telemetry is refused. So
/// a host is blamed if the output names it. Failing that, the last refused host is blamed if the
/// output mentions a proxy's failure, or is empty and so suggests no other cause.
fn blamed_host<'a>(refused_hosts: &'a [HostPattern], output: &str) -> Option<&'a HostPattern> {
    if let Some(named) = refused_hosts
        .iter()
        .find(|host| output.contains(host.name()))
    {
        return Some(named);
    }
    if output.trim().is_empty() || mentions(output, &PROXY_FAILURES) {
        return refused_hosts.last();
    }
    None
}

/// Finds a port in the line on which nothing listens in the sandbox, and something does outside.
fn refused_port(policy: &SandboxPolicy, line: &str) -> Option<SandboxRefusal> {
    let rules = policy.interior.rules.as_ref()?;
    let is_local = mentions(line, &["localhost", "127.0.0.1", "::1"]);
    if rules.shares_network || !is_local || !mentions(line, &PORT_FAILURES) {
        return None;
    }

    let port = line
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter_map(|word| word.parse::<u16>().ok())
        .find(|port| !policy.interior.forwarded_ports.contains(port) && is_in_use(*port))?;
    let host = format!("localhost:{port}").parse().ok()?;
    Some(SandboxRefusal::Host(host))
}

/// Whether something listens on the port. Binding it tells that without connecting to the server.
fn is_in_use(port: u16) -> bool {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    bound.is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse)
}

/// Finds the last path in the line that the user can reach, and the command cannot.
fn refused_path(team: &TeamRecord, policy: &SandboxPolicy, line: &str) -> Option<SandboxRefusal> {
    let rules = policy.interior.rules.as_ref()?;
    let needed = failed_access(line)?;
    let user_home = Environment::from(&team.env).user_home()?;
    let check = PathCheck {
        team,
        policy,
        rules,
        user_home: user_home.canonicalize().ok()?,
        private_home: policy.interior.env.path("HOME")?,
    };

    let paths: Vec<_> = words_of(line)
        .filter(|word| word.starts_with('/') || word.starts_with("../"))
        .collect();
    paths
        .iter()
        .rev()
        .find_map(|path| check.refusal(path, needed))
}

/// Returns the access that a command lacked, if the line reports such an error.
fn failed_access(line: &str) -> Option<PathAccess> {
    if mentions(line, &UNWRITABLE) {
        Some(PathAccess::Write)
    } else if !mentions(line, &UNREACHABLE) {
        None
    } else if mentions(line, &WRITING) {
        Some(PathAccess::Write)
    } else {
        Some(PathAccess::Read)
    }
}

/// Compares the paths in a command's output with what its sandbox allows.
struct PathCheck<'a> {
    team: &'a TeamRecord,
    policy: &'a SandboxPolicy,
    rules: &'a PathRules,
    user_home: PathBuf,
    private_home: PathBuf,
}

impl PathCheck<'_> {
    /// Returns a refusal if the path exists outside, the sandbox denies the `needed` access to it,
    /// and desk may suggest opening it.
    fn refusal(&self, path: &str, needed: PathAccess) -> Option<SandboxRefusal> {
        let real = self.real_path(path, needed)?;
        if self.rules.access_to(&real) >= needed || self.is_off_limits(&real) {
            return None;
        }

        let entry = abbreviate_home(&real, &self.user_home);
        if needed == PathAccess::Write {
            Some(SandboxRefusal::Writing(entry))
        } else {
            Some(SandboxRefusal::Reading(entry))
        }
    }

    /// Returns the existing path that the command would have used outside the sandbox.
    fn real_path(&self, path: &str, needed: PathAccess) -> Option<PathBuf> {
        let mut path = self.policy.dir.join(path);
        if let Ok(rest) = path.strip_prefix(&self.private_home) {
            path = self.user_home.join(rest);
        }
        match path.canonicalize() {
            Ok(real) => Some(real),
            // A file that was to be created is not there yet, so its folder is what counts.
            Err(_) if needed == PathAccess::Write => path.parent()?.canonicalize().ok(),
            Err(_) => None,
        }
    }

    /// Whether desk should never suggest opening this path.
    fn is_off_limits(&self, real: &Path) -> bool {
        self.user_home.starts_with(real)
            || real.starts_with(&self.policy.desk_home)
            || real.starts_with(&self.team.root)
            || real.starts_with("/dev")
            || real.starts_with("/proc")
    }
}

/// Writes a path in the user's home with `~`, as a team's file would.
pub(super) fn abbreviate_home(path: &Path, user_home: &Path) -> PathBuf {
    match path.strip_prefix(user_home) {
        Ok(rest) => Path::new("~").join(rest),
        Err(_) => path.to_owned(),
    }
}
