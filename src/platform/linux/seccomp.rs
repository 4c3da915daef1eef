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
const SOCKET_TYPE: u64 = 0xf;

/// Builds a rule that matches a call by one of its arguments, counted from 0.
fn when(argument: u8, test: SeccompCmpOp, value: u64) -> Result<SeccompRule, BackendError> {
    let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
    SeccompRule::new(vec![condition])
}

/// A call with no rules is refused whatever its arguments.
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
    // No namespace separates a virtual machine from its host.
    let mut families = vec![when(0, Eq, libc::AF_VSOCK as u64)?];
    // io_uring opens sockets with no call that a filter sees.
    calls.insert(libc::SYS_io_uring_setup, Vec::new());

    if isolation == Isolation::Landlock && landlock::version() < landlock::STOPS_SOCKETS {
        families.push(when(0, Eq, libc::AF_UNIX as u64)?);
        // One of a pair of datagram sockets can send to any address.
        let datagrams = vec![
            when(1, MaskedEq(SOCKET_TYPE), libc::SOCK_DGRAM as u64)?,
            when(1, MaskedEq(SOCKET_TYPE), libc::SOCK_RAW as u64)?,
        ];
        calls.insert(libc::SYS_socketpair, datagrams);
    }
    if isolation == Isolation::Landlock && landlock::version() < landlock::STOPS_TRUNCATION {
        calls.insert(libc::SYS_truncate, Vec::new());
    }
    calls.insert(libc::SYS_socket, families);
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
