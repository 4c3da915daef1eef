//! Refuses the system calls that would lead out of a sandbox.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::landlock;
use crate::protocol::team::sandbox::Isolation;

/// The bits of a socket's type that are not flags.
const SOCKET_TYPE_MASK: u64 = 0xf;

/// Builds a rule that matches a call by one of its arguments, counted from 0.
fn when(argument: u8, test: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
    SeccompRule::new(vec![condition])
}

/// Maps each system call to the rules under which it is refused. One matching rule is enough, and a
/// call with an empty list is refused whatever its arguments.
#[allow(
    clippy::unnecessary_cast,
    reason = "the type of a request differs between C libraries"
)]
fn refused_calls(isolation: Isolation) -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq};

    let mut calls = BTreeMap::new();
    // These would type into the user's terminal.
    let typing = vec![
        when(1, Eq, libc::TIOCSTI as u64)?,
        when(1, Eq, libc::TIOCLINUX as u64)?,
    ];
    calls.insert(libc::SYS_ioctl, typing);
    // The kernel's keyrings hold the user's tickets and keys.
    for call in [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key] {
        calls.insert(call, Vec::new());
    }
    // A vsock connects a virtual machine to its host, and no namespace blocks it.
    let mut refused_families = vec![when(0, Eq, libc::AF_VSOCK as u64)?];
    // io_uring opens sockets with no call that a filter sees.
    calls.insert(libc::SYS_io_uring_setup, Vec::new());

    // This Landlock cannot tell one socket file from another, and a server such as tmux would run
    // commands outside the sandbox. So no Unix socket may be opened at all.
    if isolation == Isolation::Landlock && landlock::version() < landlock::SOCKET_FILE_RULES_SINCE {
        refused_families.push(when(0, Eq, libc::AF_UNIX as u64)?);
        // A stream pair reaches only itself, but a datagram socket can send to any address.
        let datagrams = vec![
            when(1, MaskedEq(SOCKET_TYPE_MASK), libc::SOCK_DGRAM as u64)?,
            when(1, MaskedEq(SOCKET_TYPE_MASK), libc::SOCK_RAW as u64)?,
        ];
        calls.insert(libc::SYS_socketpair, datagrams);
    }
    // This Landlock does not check `truncate`, which empties a file without opening it.
    if isolation == Isolation::Landlock && landlock::version() < landlock::TRUNCATION_RULES_SINCE {
        calls.insert(libc::SYS_truncate, Vec::new());
    }
    calls.insert(libc::SYS_socket, refused_families);
    Ok(calls)
}

fn compile(isolation: Isolation) -> Result<BpfProgram, BackendError> {
    let refusal = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    let calls = refused_calls(isolation)?;
    SeccompFilter::new(calls, SeccompAction::Allow, refusal, architecture)?.try_into()
}

pub fn confine(isolation: Isolation) -> io::Result<()> {
    let program = compile(isolation).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}
