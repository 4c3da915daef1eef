//! The first process of a sandbox. It confines itself, and then starts each command that it is sent.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::process::{self as processes, Pid, Signal, WaitId, WaitIdOptions, WaitOptions};
use serde::{Deserialize, Serialize};

use super::policy::Interior;
use crate::environment::Environment;
use crate::platform::{descriptors, process, signals, system};
use crate::protocol::text::shell_word;
use crate::runtime::locked;

/// The name under which this process is started.
pub const NAME: &str = "desk-sandbox";

/// How long a cancelled command has to tidy up. git removes its locks in this time.
const CANCEL_GRACE: Duration = Duration::from_millis(500);

/// This file of the commands' home lists the links that the last sandbox has made there.
const LINK_LIST: &str = ".desk-links";

/// The first message from the keeper.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub interior: Interior,
    /// The token with which a command speaks to desk through the proxy, if it may.
    pub token: Option<String>,
}

/// One command. Its three standard streams come with the message.
#[derive(Serialize, Deserialize)]
pub(super) struct RunRequest {
    pub words: Vec<OsString>,
    pub dir: OsString,
    /// What it gets beside the sandbox's own variables.
    pub env: Environment,
    /// It stays in the caller's session, so that it has the terminal and its keys.
    pub shares_terminal: bool,
}

/// How a command has ended, as a shell would report it, or why it could not start.
pub(super) type Reply = Result<i32, String>;

/// The commands that are running, each with the connection of its caller.
struct RunningCommands {
    env: Environment,
    running: Mutex<HashMap<Pid, UnixStream>>,
    has_started: Condvar,
}

/// The keeper is on stdin. It gets the sockets of the proxy and of each forwarded port, or an error.
pub(super) fn main() -> io::Result<()> {
    let keeper = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (start, mut passed) = descriptors::receive::<Start>(&keeper)?;
    let (env, listeners) = match set_up(start) {
        Ok(ready) => ready,
        Err(cause) => return descriptors::send(&keeper, &Err::<(), _>(cause.to_string()), &[]),
    };
    let sockets = Vec::from_iter(listeners.iter().map(AsFd::as_fd));
    descriptors::send(&keeper, &Ok::<_, String>(()), &sockets)?;
    drop(listeners);

    let commands = Arc::new(RunningCommands {
        env,
        running: Mutex::default(),
        has_started: Condvar::new(),
    });
    let reaper = commands.clone();
    thread::Builder::new().spawn(move || reaper.reap())?;
    // With no socket to listen on, the keeper itself sends the only command.
    let Some(listener) = passed.pop().map(UnixListener::from) else {
        return commands.serve(&keeper);
    };
    thread::Builder::new().spawn(move || {
        for caller in listener.incoming().flatten() {
            let commands = commands.clone();
            // Its caller sees the connection close.
            let _ = thread::Builder::new().spawn(move || commands.serve(&caller));
        }
    })?;
    wait_for_hang_up(&keeper);
    Ok(())
}

fn wait_for_hang_up(mut socket: &UnixStream) {
    let _ = socket.read_to_end(&mut Vec::new());
}

fn set_up(Start { interior, token }: Start) -> io::Result<(Environment, Vec<TcpListener>)> {
    signals::outlast_keys();
    if let Some(bounds) = &interior.bounds {
        system::confine(bounds)?;
    }
    system::adopt_orphans()?;

    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut env = interior.env.clone();
    use_proxy(&mut env, proxy.local_addr()?.port(), token);
    let mut listeners = vec![proxy];
    for &port in &interior.forwarded_ports {
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?);
        // The system may have no IPv6.
        listeners.extend(TcpListener::bind((Ipv6Addr::LOCALHOST, port)));
    }
    // Commands can plant links in their home, so it is written only from inside.
    if let Some(home) = env.path("HOME") {
        fill_home(&home, &interior);
    }
    Ok((env, listeners))
}

fn use_proxy(env: &mut Environment, port: u16, token: Option<String>) {
    let url = format!("http://127.0.0.1:{port}");
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        env.set(name, &url);
    }
    for name in ["NO_PROXY", "no_proxy"] {
        env.set(name, "localhost,127.0.0.1,::1,0.0.0.0");
    }
    // Yarn 2 ignores the usual variables.
    env.set("YARN_HTTP_PROXY", &url);
    env.set("YARN_HTTPS_PROXY", &url);

    // Java ignores them too, as it does HOME and TMPDIR.
    let java = [
        format!("-Duser.home=\"{}\"", env.text("HOME").unwrap_or_default()),
        format!(
            "-Djava.io.tmpdir=\"{}\"",
            env.text("TMPDIR").unwrap_or_default()
        ),
        format!("-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port}"),
        format!("-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port}"),
        "-Daether.connector.http.useSystemProperties=true".into(),
        env.text("JAVA_TOOL_OPTIONS").unwrap_or_default().into(),
    ];
    env.set("JAVA_TOOL_OPTIONS", java.join(" ").trim_end());
    if let Some(token) = token {
        env.set("DESK_API", url);
        env.set("DESK_TOKEN", token);
    }
}

/// A command may have broken its own home, which must not keep the sandbox from starting.
fn fill_home(home: &Path, interior: &Interior) {
    let listed = fs::read_to_string(home.join(LINK_LIST)).unwrap_or_default();
    for name in listed
        .lines()
        .filter(|name| !interior.home_links.contains_key(Path::new(name)))
    {
        let _ = fs::remove_file(home.join(name));
    }
    for (name, target) in &interior.home_links {
        let link = home.join(name);
        if link.read_link().ok().as_ref() != Some(target) {
            let _ = make_room(&link).and_then(|()| symlink(target, &link));
        }
    }

    // A login shell would otherwise have the system's PATH.
    let profile = format!(
        "export PATH={}\n",
        shell_word(interior.env.text("PATH").unwrap_or_default())
    );
    let links = String::from_iter(
        interior
            .home_links
            .keys()
            .map(|it| format!("{}\n", it.display())),
    );
    let own = [
        (".profile", profile.clone()),
        (".zprofile", profile),
        (LINK_LIST, links),
    ];
    let mut files = interior.home_files.clone();
    files.extend(own.map(|(name, text)| (PathBuf::from(name), text)));
    for (name, text) in files {
        let path = home.join(&name);
        let is_users_own = name
            .ancestors()
            .any(|it| interior.home_links.contains_key(it));
        let is_current = path.is_file() && fs::read_to_string(&path).is_ok_and(|it| it == text);
        if !is_users_own && !is_current {
            let _ = make_room(&path).and_then(|()| fs::write(&path, text));
        }
    }
}

fn make_room(path: &Path) -> io::Result<()> {
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
    fs::create_dir_all(path.parent().unwrap_or(path))
}

impl RunningCommands {
    /// Runs the command of one caller, and ends it if the caller hangs up first.
    fn serve(&self, caller: &UnixStream) -> io::Result<()> {
        let (request, streams) = descriptors::receive::<RunRequest>(caller)?;
        let pid = match self.start(&request, streams, caller) {
            Ok(pid) => pid,
            Err(cause) => {
                let program = request.words.first().cloned().unwrap_or_default();
                let place = request.dir.display();
                let why = format!("cannot run {} in {place}: {cause}", program.display());
                return descriptors::send(caller, &Reply::Err(why), &[]);
            }
        };
        wait_for_hang_up(caller);
        if locked(&self.running).contains_key(&pid) && !request.shares_terminal {
            let _ = processes::kill_process_group(pid, Signal::TERM);
            thread::sleep(CANCEL_GRACE);
            let _ = processes::kill_process_group(pid, Signal::KILL);
        }
        Ok(())
    }

    fn start(
        &self,
        request: &RunRequest,
        streams: Vec<OwnedFd>,
        caller: &UnixStream,
    ) -> io::Result<Pid> {
        let [stdin, stdout, stderr] =
            <[OwnedFd; 3]>::try_from(streams).map_err(|_| io::ErrorKind::InvalidInput)?;
        let (program, arguments) = request
            .words
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)?;
        let mut env = request.env.clone();
        env.extend(&self.env);
        let mut command = Command::new(program);
        env.apply(&mut command)
            .args(arguments)
            .current_dir(&request.dir);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        system::withhold_descriptors(&mut command);
        if !request.shares_terminal {
            process::detach(&mut command);
        }
        let caller = caller.try_clone()?;

        // The reaper must not collect the command before it is on record.
        let mut running = locked(&self.running);
        let pid = Pid::from_child(&command.spawn()?);
        running.insert(pid, caller);
        self.has_started.notify_one();
        Ok(pid)
    }

    /// Collects each process that ends, orphans too, and tells a command's caller.
    fn reap(&self) {
        loop {
            let waited =
                processes::waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let mut running = locked(&self.running);
            while let Ok(Some((pid, status))) = processes::wait(WaitOptions::NOHANG) {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                if let Some(caller) = running.remove(&pid)
                    && let Some(code) = status.exit_status().or(by_signal)
                {
                    let _ = descriptors::send(&caller, &Reply::Ok(code), &[]);
                }
            }
            if waited.is_err_and(|cause| cause == rustix::io::Errno::CHILD) && running.is_empty() {
                drop(
                    self.has_started
                        .wait(running)
                        .unwrap_or_else(PoisonError::into_inner),
                );
            }
        }
    }
}

/// Has a sandbox run a command with these standard streams. Returns its exit code.
pub(super) fn run(
    sandbox: &UnixStream,
    request: &RunRequest,
    streams: [std::os::fd::BorrowedFd<'_>; 3],
) -> io::Result<i32> {
    descriptors::send(sandbox, request, &streams)?;
    match descriptors::receive::<Reply>(sandbox) {
        Ok((reply, _)) => reply.map_err(io::Error::other),
        // The sandbox has been ended, with all that was in it.
        Err(_) => Ok(128 + Signal::KILL.as_raw()),
    }
}
