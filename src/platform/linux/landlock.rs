//! Confines this process with Landlock, which needs no namespace.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use crate::platform::path_rules::{PathAccess, PathRules};

// The version of Landlock that brought each feature. Before the first, no file can be moved
// between folders.
pub const MOVES_FILES: i64 = 2;
pub const STOPS_TRUNCATION: i64 = 3;
pub const STOPS_SIGNALS: i64 = 6;
pub const STOPS_SOCKETS: i64 = 9;

/// An older kernel enforces as much of this as it knows.
const NEWEST: ABI = ABI::V9;

const DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/shm",
    "/dev/ptmx",
    "/dev/pts",
];

/// The kernel's version of Landlock, or 0 if it has none.
#[expect(unsafe_code, reason = "the crate keeps the version to itself")]
pub fn version() -> i64 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_VERSION) };
    version.max(0)
}

fn paths_with(rules: &PathRules, wanted: PathAccess) -> Vec<PathBuf> {
    let grants = rules.grants().into_iter();
    grants
        .filter(|(_, access)| *access == wanted)
        .map(|(path, _)| path)
        .collect()
}

/// Enforces all of the rules, for a sandbox that has no namespaces.
pub fn confine(rules: &PathRules) -> io::Result<()> {
    if version() < MOVES_FILES {
        return Err(io::Error::other(
            "this kernel has no Landlock, or one from before Linux 5.19",
        ));
    }
    let read = AccessFs::from_read(NEWEST);
    let all = AccessFs::from_all(NEWEST);
    let restrict = || -> Result<_, RulesetError> {
        Ruleset::default()
            .handle_access(all)?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            // Build tools list the folders above their own, and Landlock cannot grant only those.
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(["/proc"], read))?
            .add_rules(path_beneath_rules(DEVICES, all & !AccessFs::ResolveUnix))?
            .add_rules(path_beneath_rules(
                paths_with(rules, PathAccess::Read),
                read,
            ))?
            .add_rules(path_beneath_rules(
                paths_with(rules, PathAccess::Write),
                all,
            ))?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}

/// In namespaces, closes the sockets that are still in view: those in a folder that may only be
/// read, and the abstract ones of a shared network.
pub fn close_sockets(rules: &PathRules) -> io::Result<()> {
    if version() < STOPS_SIGNALS {
        return Ok(());
    }
    let mut writable = paths_with(rules, PathAccess::Write);
    writable.extend(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from));
    let restrict = || -> Result<_, RulesetError> {
        let scoped = Ruleset::default().scope(Scope::AbstractUnixSocket)?;
        if version() < STOPS_SOCKETS {
            return scoped.create()?.restrict_self();
        }
        // Any rule on files also refuses moves between folders, unless it allows them.
        let handled: BitFlags<AccessFs> = AccessFs::ResolveUnix | AccessFs::Refer;
        scoped
            .handle_access(handled)?
            .create()?
            .add_rules(path_beneath_rules(&writable, handled))?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
