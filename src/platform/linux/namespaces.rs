//! Gives this process a file system, a network and a table of processes of its own.
//!
//! The new file system starts empty, and each granted path is mounted into it at its usual place.
//! It is put together in a folder called the stage, which then becomes the root.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_change, mount_remount, move_mount, open_tree, unmount,
};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;

use crate::platform::path_rules::{PathAccess, PathRules};

/// The new root is put together over this folder, which every system has.
const STAGE: &str = "/tmp";

/// The sandbox gets a new, writable folder in memory at each of these paths.
pub(super) const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// These are mounted read-only, since the kernel lets root write them even with no capability.
const KERNEL_CONTROLS: [&str; 5] = [
    "/proc/sys",
    "/proc/sysrq-trigger",
    "/proc/irq",
    "/proc/bus",
    "/proc/fs",
];

const NO_SUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Enters new namespaces, and forks. Only the child returns, as their first process. The parent
/// waits for it, and exits.
///
/// The process must have a single thread.
#[expect(
    unsafe_code,
    reason = "a new table of processes begins only with a fork"
)]
pub fn enter(rules: &PathRules) -> io::Result<()> {
    let user = process::getuid().as_raw();
    let group = process::getgid().as_raw();
    let mut wanted =
        UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    if !rules.shares_network {
        wanted |= UnshareFlags::NEWNET;
    }
    // SAFETY: the table of descriptors is not among the things that are unshared.
    unsafe { rustix::thread::unshare_unsafe(wanted) }?;
    // The user keeps the same ids inside. The kernel takes a map of groups from an unprivileged
    // process only once `setgroups` is denied.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;

    // SAFETY: there is no other thread, so the child has all that it needs.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    // `fork` returns 0 in the child, and 0 is no `Pid`. So only the parent takes this branch.
    if let Some(child) = Pid::from_raw(child) {
        rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?;
        std::process::exit(0);
    }

    // The monitor knows only the parent's id, so killing the parent must end this process too.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if !rules.shares_network {
        bring_up_loopback()?;
        // This lets init listen on a forwarded port under 1024 after it has dropped its
        // capabilities. No other port needs it, so a failure is ignored.
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    }
    replace_root(rules)
}

#[expect(unsafe_code, reason = "no crate that we use sets an interface's flags")]
fn bring_up_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the request is plain data, and outlives the call that reads it.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[0] = b'l' as libc::c_char;
        request.ifr_name[1] = b'o' as libc::c_char;
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    };
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// A copy of a path's mounts, which is attached nowhere yet.
struct DetachedMount {
    handle: OwnedFd,
    is_folder: bool,
}

impl DetachedMount {
    /// Copies the mounts at `path`. The copy is read-only unless `access` allows writing.
    fn copy_of(path: &Path, access: PathAccess) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = Self {
            handle: open_tree(CWD, path, flags)?,
            is_folder: path.is_dir(),
        };
        if access != PathAccess::Write {
            tree.make_read_only()?;
        }
        Ok(tree)
    }

    #[expect(unsafe_code, reason = "no crate that we use wraps mount_setattr")]
    fn make_read_only(&self) -> io::Result<()> {
        const READ_ONLY: u64 = 1;
        // The attributes to set and to clear, the propagation, and a user namespace.
        let attributes: [u64; 4] = [READ_ONLY, 0, 0, 0];
        // SAFETY: the call reads the empty path and the attributes, and both outlive it.
        let status = unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                self.handle.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
                attributes.as_ptr(),
                size_of_val(&attributes),
            )
        };
        if status == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Mounts the copy at `target`. A mount needs a folder or a file to cover, so that is created.
    fn attach(self, target: &Path) -> io::Result<()> {
        if self.is_folder {
            fs::create_dir_all(target)?;
        } else if !target.exists() {
            create_parent(target)?;
            File::create_new(target)?;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        Ok(move_mount(&self.handle, "", CWD, target, flags)?)
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
}

/// Where a path of the new root is while that is put together.
fn staged(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(STAGE).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_empty_folder(target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount(
        "tmpfs",
        target,
        "tmpfs",
        NO_SUID_OR_DEVICES,
        c"mode=755",
    )?)
}

/// What is mounted for one rule.
enum RuleMount {
    Tree(DetachedMount),
    EmptyFolder,
}

/// Prepares a mount for each rule that needs one, outermost first.
fn mounts_for(rules: &PathRules) -> io::Result<Vec<(&Path, RuleMount)>> {
    let mut mounts = Vec::new();
    for (path, access) in rules.rules() {
        let is_covered = mounts.iter().any(|(outer, _)| path.starts_with(outer));
        // A hidden path usually needs no mount, since it is simply absent. But a scratch folder is
        // writable, so a command could create the path there, and its write would seem to succeed.
        let must_block_writes =
            access == PathAccess::Hidden && is_in_scratch_folder(path) && !is_covered;
        if access == inherited_access(rules, path) && !must_block_writes {
            continue;
        }

        let rule_mount = match access {
            PathAccess::Hidden if path.is_dir() => RuleMount::EmptyFolder,
            PathAccess::Hidden => RuleMount::Tree(DetachedMount::copy_of(
                "/dev/null".as_ref(),
                PathAccess::Read,
            )?),
            PathAccess::Read | PathAccess::Write => {
                RuleMount::Tree(DetachedMount::copy_of(path, access)?)
            }
        };
        mounts.push((path, rule_mount));
    }
    Ok(mounts)
}

/// Returns the access that a path would have without a rule of its own.
fn inherited_access(rules: &PathRules, path: &Path) -> PathAccess {
    match path.parent() {
        Some(parent) => rules.access_to(parent),
        None => PathAccess::Hidden,
    }
}

fn is_in_scratch_folder(path: &Path) -> bool {
    SCRATCH_FOLDERS
        .iter()
        .any(|folder| path.starts_with(folder) && path != *folder)
}

fn mount_devices() -> io::Result<()> {
    for device in DEVICES.map(Path::new) {
        if device.exists() {
            // A device on a read-only mount can still be written, but its mode cannot be changed.
            DetachedMount::copy_of(device, PathAccess::Read)?.attach(&staged(device))?;
        }
    }

    let terminals = staged("/dev/pts");
    fs::create_dir_all(&terminals)?;
    mount(
        "devpts",
        &terminals,
        "devpts",
        MountFlags::NOSUID,
        c"newinstance,ptmxmode=0666",
    )?;

    for (link, content) in DEVICE_LINKS {
        symlink(content, staged(link))?;
    }
    Ok(())
}

fn mount_processes() -> io::Result<()> {
    let folder = staged("/proc");
    fs::create_dir_all(&folder)?;
    mount(
        "proc",
        &folder,
        "proc",
        NO_SUID_OR_DEVICES | MountFlags::NOEXEC,
        None,
    )?;
    for path in KERNEL_CONTROLS.map(staged) {
        if path.exists() {
            DetachedMount::copy_of(&path, PathAccess::Read)?.attach(&path)?;
        }
    }
    Ok(())
}

/// Builds a root folder that holds only what the rules grant, and switches to it.
fn replace_root(rules: &PathRules) -> io::Result<()> {
    // No later mount may spread between the sandbox and the rest of the machine.
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?;
    // The mounts are prepared first, since the stage covers whatever is in its folder.
    let mounts = mounts_for(rules)?;

    mount_empty_folder(STAGE.as_ref())?;
    for folder in SCRATCH_FOLDERS {
        mount_empty_folder(&staged(folder))?;
    }
    mount_devices()?;
    mount_processes()?;

    let mut empty_folders = vec![PathBuf::from(STAGE)];
    for (path, rule_mount) in mounts {
        let target = staged(path);
        match rule_mount {
            RuleMount::Tree(tree) => tree.attach(&target)?,
            RuleMount::EmptyFolder => {
                mount_empty_folder(&target)?;
                empty_folders.push(target);
            }
        }
    }
    for (link, content) in rules.links() {
        let link = staged(link);
        if link.symlink_metadata().is_err() {
            create_parent(&link)?;
            symlink(content, link)?;
        }
    }

    // The empty folders had to stay writable until all that is in them was mounted.
    for folder in empty_folders {
        mount_remount(
            folder,
            NO_SUID_OR_DEVICES | MountFlags::BIND | MountFlags::RDONLY,
            "",
        )?;
    }

    // With the same folder for both arguments, `pivot_root` mounts the old root on top of the new
    // one. Unmounting it then leaves no path to the old root.
    process::chdir(STAGE)?;
    process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(process::chdir("/")?)
}
