//! Confines this process with Landlock, the Linux module through which a process gives up its own
//! access to files. It needs no privilege, so it works where user namespaces are forbidden.
//!
//! Landlock has a version number of its own, and each version can restrict more than the last. The
//! `*_SINCE` constants give the first version with each feature, to compare with [`version`].

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    Scope, path_beneath_rules,
};

use super::namespaces::SCRATCH_FOLDERS;
use crate::platform::path_rules::{PathAccess, PathRules};

/// From this version (Linux 5.19), a rule can let files move between folders. Version 1 refuses
/// every such move, so desk does not use it.
pub const FILE_MOVES_SINCE: i64 = 2;

/// From this version (Linux 6.2), a file that may only be read cannot be truncated.
pub const TRUNCATION_RULES_SINCE: i64 = 3;

/// From this version (Linux 6.12), signals can be kept from processes outside the sandbox.
pub const SIGNAL_SCOPE_SINCE: i64 = 6;

/// From this version (Linux 6.12), abstract Unix sockets outside the sandbox can be closed off.
/// Such a socket has a name but no file, so no rule on paths covers it.
const ABSTRACT_SOCKET_SCOPE_SINCE: i64 = 6;

/// From this version (Linux 7.1), rules on paths also decide which Unix socket files a process may
/// connect to.
pub const SOCKET_FILE_RULES_SINCE: i64 = 9;

/// The version that desk writes its rules for. An older kernel enforces the part that it knows.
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
    if version() < FILE_MOVES_SINCE {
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

/// Stops connections to the Unix sockets that namespaces leave within reach, as far as this kernel
/// can. A server behind such a socket would act for a command outside the sandbox.
///
/// There are two kinds. A socket file accepts connections even on a read-only mount. An abstract
/// socket belongs to the network, so it is within reach if the sandbox shares the machine's.
pub fn restrict_unix_sockets(rules: &PathRules) -> io::Result<()> {
    if version() < ABSTRACT_SOCKET_SCOPE_SINCE {
        return Ok(());
    }
    // The scratch folders are the sandbox's own, so commands may use the sockets in them too.
    let mut writable = paths_with(rules, PathAccess::Write);
    writable.extend(SCRATCH_FOLDERS.map(PathBuf::from));
    let restrict = || -> Result<_, RulesetError> {
        let scoped = Ruleset::default().scope(Scope::AbstractUnixSocket)?;
        if version() < SOCKET_FILE_RULES_SINCE {
            return scoped.create()?.restrict_self();
        }
        // Once a ruleset handles any access to files, Landlock refuses moves between folders by
        // default. `Refer` allows them again.
        let handled: BitFlags<AccessFs> = AccessFs::ResolveUnix | AccessFs::Refer;
        scoped
            .handle_access(handled)?
            .create()?
            .add_rules(path_beneath_rules(&writable, handled))?
            .restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
