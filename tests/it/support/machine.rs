//! Runs a test as it would run on another Linux machine. Each change holds for one thread and its children.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::thread;

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    AsItIs,
    OrdinaryUser,
    /// An ordinary user who may make no user namespace, as on Ubuntu and in Docker.
    NoNamespaces,
}

impl Machine {
    pub fn run(self, test: impl FnOnce() + Send) {
        let on_it = || {
            if self != Self::AsItIs && rustix::process::geteuid().is_root() {
                open_the_way_to_the_checkout();
                become_nobody();
            }
            if self == Self::NoNamespaces {
                refuse([(libc::SYS_unshare, Vec::new())].into());
            }
            test();
        };
        if let Err(panic) = thread::scope(|scope| scope.spawn(on_it).join()) {
            std::panic::resume_unwind(panic);
        }
    }
}

/// Has this thread and its children refused these system calls.
pub fn refuse(calls: BTreeMap<i64, Vec<SeccompRule>>) {
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, refusal, architecture);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn become_nobody() {
    let user = Uid::from_raw(NOBODY);
    let group = Gid::from_raw(NOBODY);
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(group, group, group).unwrap();
    rustix::thread::set_thread_res_uid(user, user, user).unwrap();
}

/// The built programs may lie below a folder that only root can enter, such as root's home.
#[expect(
    unsafe_code,
    reason = "rustix has no safe call for a thread's own mounts"
)]
fn open_the_way_to_the_checkout() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let is_closed = |folder: &&Path| folder.metadata().unwrap().permissions().mode() & 0o5 != 0o5;
    let Some(closed) = checkout.ancestors().filter(is_closed).last() else {
        return;
    };
    // SAFETY: the table of descriptors is not among the things that are unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    mount::mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .unwrap();
    let target = checkout.join("target");
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let built = mount::open_tree(CWD, &target, copy).unwrap();
    mount::mount("tmpfs", closed, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
    fs::create_dir_all(&target).unwrap();
    mount::move_mount(
        built,
        "",
        CWD,
        &target,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )
    .unwrap();
}
