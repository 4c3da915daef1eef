//! Tells whether a command has failed because of the sandbox, and which line would let it through.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::policy::SandboxPolicy;
use crate::environment::Environment;
use crate::platform::path_rules::PathAccess;
use crate::protocol::team::sandbox::HostPattern;
use crate::store::teams::TeamRecord;

/// How tools and libraries say that a path cannot be written, or cannot be found or read.
const UNWRITABLE: [&str; 2] = ["read-only file system", "erofs"];
const UNREADABLE: [&str; 10] = [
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

/// These words in such a line say that the command was about to write.
const WRITING: [&str; 6] = ["create", "mkdir", "touch", "write", "lock", "remove"];

/// How they say that a proxy has refused them, or that nothing listens on a port.
const PROXY_FAILURES: [&str; 3] = ["403", "proxy", "tunnel"];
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
        let (what, key, entry) = match self {
            Self::Host(host) => ("reach", "network", host.as_entry().to_string()),
            Self::Reading(path) => ("read", "readable", path.display().to_string()),
            Self::Writing(path) => ("write", "writable", path.display().to_string()),
        };
        write!(
            f,
            "the sandbox may not {what} {entry}. To allow that, add {key} = [{entry:?}] to desk.toml, and run desk up."
        )
    }
}

impl SandboxRefusal {
    /// Whether it is about the user's own keys, settings or caches. No agent's code is reason to open
    /// those.
    pub fn is_about_users_own(&self) -> bool {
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

/// The refusal that the output of a failed command points to. The proxy has refused `hosts`.
pub fn find(
    team: &TeamRecord,
    policy: &SandboxPolicy,
    hosts: &[HostPattern],
    output: &str,
) -> Option<SandboxRefusal> {
    // A command may well have got by without a host, such as one for its telemetry.
    if let Some(host) = hosts.iter().find(|host| output.contains(host.name())) {
        return Some(SandboxRefusal::Host(host.clone()));
    }
    let is_blamed = output.trim().is_empty() || mentions(output, &PROXY_FAILURES);
    if is_blamed && let Some(host) = hosts.last() {
        return Some(SandboxRefusal::Host(host.clone()));
    }
    output
        .lines()
        .rev()
        .find_map(|line| local_port(policy, line).or_else(|| path(team, policy, line)))
}

/// A port on which nothing listens in the sandbox, and something does outside.
fn local_port(policy: &SandboxPolicy, line: &str) -> Option<SandboxRefusal> {
    let has_own_network = policy
        .interior
        .bounds
        .as_ref()
        .is_some_and(|it| !it.shares_network);
    let is_local = mentions(line, &["localhost", "127.0.0.1", "::1"]);
    if !has_own_network || !is_local || !mentions(line, &PORT_FAILURES) {
        return None;
    }
    let numbers = line
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter_map(|it| it.parse::<u16>().ok());
    let is_taken = |port: &u16| {
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, *port));
        bound.is_err_and(|cause| cause.kind() == std::io::ErrorKind::AddrInUse)
    };
    let port = numbers
        .filter(|port| !policy.interior.forwarded_ports.contains(port))
        .find(is_taken)?;
    format!("localhost:{port}")
        .parse()
        .ok()
        .map(SandboxRefusal::Host)
}

/// A path that is there for the user, and not for the command.
fn path(team: &TeamRecord, policy: &SandboxPolicy, line: &str) -> Option<SandboxRefusal> {
    let bounds = policy.interior.bounds.as_ref()?;
    let is_write = mentions(line, &UNWRITABLE) || mentions(line, &WRITING);
    if !mentions(line, &UNWRITABLE) && !mentions(line, &UNREADABLE) {
        return None;
    }
    let user_home = Environment::from(&team.env)
        .user_home()?
        .canonicalize()
        .ok()?;
    let own_home = policy.interior.env.path("HOME")?;
    let of_word = |word: &str| {
        let named = policy.dir.join(word);
        let outside = named
            .strip_prefix(&own_home)
            .map_or(named.clone(), |it| user_home.join(it));
        // What is to be made is not there yet, so its folder is what counts.
        let mut places = outside.ancestors().take(if is_write { 2 } else { 1 });
        let real = places.find_map(|place| place.canonicalize().ok())?;
        let needed = if is_write {
            PathAccess::Write
        } else {
            PathAccess::Read
        };
        let is_off_limits = user_home.starts_with(&real)
            || [&policy.desk_home, &team.root]
                .iter()
                .any(|folder| real.starts_with(folder))
            || ["/dev", "/proc"]
                .iter()
                .any(|folder| real.starts_with(folder));
        if bounds.access_to(&real) >= needed || is_off_limits {
            return None;
        }
        let entry = real
            .strip_prefix(&user_home)
            .map_or(real.clone(), |it| Path::new("~").join(it));
        Some(if is_write {
            SandboxRefusal::Writing(entry)
        } else {
            SandboxRefusal::Reading(entry)
        })
    };
    let paths =
        Vec::from_iter(words_of(line).filter(|it| it.starts_with('/') || it.starts_with("../")));
    paths.into_iter().rev().find_map(of_word)
}
