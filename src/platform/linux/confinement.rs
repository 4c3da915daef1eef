//! Confines a process on Linux.
//!
//! Namespaces hide files, processes and the network. Where they are forbidden, Landlock guards the
//! files instead, and leaves the [`gaps`]. Either way, seccomp then refuses a few system calls.

use std::io;
use std::path::Path;
use std::process::Command;

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::{landlock, namespaces, seccomp};
use crate::platform::path_rules::PathRules;
use crate::protocol::team::sandbox::Isolation;

/// The isolations that Linux may have, strongest first.
pub const ISOLATIONS: &[Isolation] = &[Isolation::Namespaces, Isolation::Landlock];

/// The folders of the system's programs, libraries and settings. None is for a user's data.
pub const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/etc",
    // This is often a link into /run, which is hidden. Its own rule grants the link's target.
    "/etc/resolv.conf",
    "/gnu/store",
    "/home/linuxbrew/.linuxbrew",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/opt",
    "/run/current-system",
    "/sbin",
    "/snap",
    "/sys",
    "/usr",
    "/var/lib/dpkg",
];

/// The secrets inside [`SYSTEM_FOLDERS`]. They are hidden because file modes would not protect them
/// if desk runs as root.
pub const SYSTEM_SECRETS: &[&str] = &[
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh",
    "/etc/ssl/private",
];

/// The command that starts the first process of a sandbox. That process then calls [`confine`].
pub fn first_process(_: &PathRules, program: &Path) -> Command {
    Command::new(program)
}

/// Confines this process, with all that it starts. It must have a single thread.
pub fn confine(rules: &PathRules) -> io::Result<()> {
    if rules.isolation == Isolation::Namespaces {
        namespaces::enter(rules)?;
        landlock::restrict_unix_sockets(rules)?;
    } else {
        landlock::confine(rules)?;
    }

    // A new user namespace grants every capability in it, and those could undo the mounts.
    let no_capabilities = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, no_capabilities)?;
    // Without this, root would get its capabilities back with the next program.
    set_no_new_privs(true)?;
    // A command must not reach this process's descriptors through /proc.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccomp::confine(rules.isolation)
}

/// Makes this process the parent of each descendant whose own parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// What a confined command can still do here, each as the end of "A command can …".
pub fn gaps(isolation: Isolation) -> Vec<&'static str> {
    if isolation == Isolation::Namespaces {
        return Vec::new();
    }
    let mut gaps = vec![
        "connect to any host or local port, if it ignores the proxy",
        "list the names of your files and processes",
        "change the modes and times of your files",
        "open your other terminals",
    ];
    if landlock::version() < landlock::SIGNAL_SCOPE_SINCE {
        gaps.push("signal your processes");
    }
    if landlock::version() < landlock::TRUNCATION_RULES_SINCE {
        gaps.push("truncate a file of yours that it may only read");
    }
    gaps
}

/// How to get the strongest isolation.
pub const REMEDY: &str = "allow user namespaces: on Ubuntu, sudo sysctl \
    kernel.apparmor_restrict_unprivileged_userns=0; in Docker, --security-opt seccomp=unconfined \
    --security-opt systempaths=unconfined; then run desk up";
