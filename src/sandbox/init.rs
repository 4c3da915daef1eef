//! The first process of a sandbox. It confines itself, and then starts each command that it is
//! sent.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use serde::{Deserialize, Serialize};

use super::commands::{RunningCommands, wait_for_hang_up};
use super::policy::Interior;
use super::private_home;
use crate::environment::Environment;
use crate::platform::{descriptors, signals, system};

/// The name under which this process is started.
pub const NAME: &str = "desk-sandbox";

/// The monitor's first message. A socket on which to listen for callers may come with it.
#[derive(Serialize, Deserialize)]
pub(super) struct InitRequest {
    pub interior: Interior,
    /// The token with which a command speaks to desk through the proxy, if it may.
    pub token: Option<String>,
}

/// Whether init is ready, or why not. The listeners of the proxy and of each forwarded port come
/// with it.
pub(super) type InitReply = Result<(), String>;

/// Runs until the monitor, whose socket is on stdin, hangs up.
pub(super) fn main() -> io::Result<()> {
    let monitor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (request, mut passed) = descriptors::receive::<InitRequest>(&monitor)?;
    let (env, listeners) = match set_up(request) {
        Ok(ready) => ready,
        Err(cause) => return descriptors::send(&monitor, &InitReply::Err(cause.to_string()), &[]),
    };
    let sockets: Vec<_> = listeners.iter().map(AsFd::as_fd).collect();
    descriptors::send(&monitor, &InitReply::Ok(()), &sockets)?;
    // The listeners had to be bound here, on the sandbox's loopback. The monitor accepts their
    // connections from outside, where it can reach the real network.
    drop(listeners);

    let commands = Arc::new(RunningCommands::new(env));
    let reaper = commands.clone();
    thread::Builder::new().spawn(move || reaper.reap())?;

    // With no socket to listen on, the monitor itself sends the only command.
    let Some(listener) = passed.pop().map(UnixListener::from) else {
        return commands.serve(&monitor);
    };
    thread::Builder::new().spawn(move || serve_callers(&listener, &commands))?;
    wait_for_hang_up(&monitor);
    Ok(())
}

fn serve_callers(listener: &UnixListener, commands: &Arc<RunningCommands>) {
    for caller in listener.incoming().flatten() {
        let commands = commands.clone();
        // If no thread can be started, the caller sees its connection close.
        let _ = thread::Builder::new().spawn(move || commands.serve(&caller));
    }
}

/// Confines this process. Returns the commands' variables, and the listeners that the monitor is
/// to serve, with the proxy's first.
fn set_up(
    InitRequest { interior, token }: InitRequest,
) -> io::Result<(Environment, Vec<TcpListener>)> {
    signals::survive_terminal_signals();
    if let Some(rules) = &interior.rules {
        system::confine(rules)?;
    }
    system::adopt_orphans()?;

    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut env = interior.env.clone();
    use_proxy(&mut env, proxy.local_addr()?.port(), token);

    let mut listeners = vec![proxy];
    for &port in &interior.forwarded_ports {
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?);
        // The system may have no IPv6.
        if let Ok(listener) = TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            listeners.push(listener);
        }
    }

    // An earlier command may have planted a link in the home. This process is confined by now, so
    // a write through such a link reaches only what that command could reach itself.
    if let Some(home) = env.path("HOME") {
        private_home::fill(&home, &interior);
    }
    Ok((env, listeners))
}

/// Sets the variables that point each tool at the proxy. With a token, the `desk` command sends its
/// requests there too.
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

    env.set("JAVA_TOOL_OPTIONS", java_options(env, port));

    if let Some(token) = token {
        env.set("DESK_API", url);
        env.set("DESK_TOKEN", token);
    }
}

/// Java ignores the proxy variables, and also `HOME` and `TMPDIR`.
fn java_options(env: &Environment, proxy_port: u16) -> String {
    let home = env.text("HOME").unwrap_or_default();
    let temporary = env.text("TMPDIR").unwrap_or_default();
    let options = [
        format!("-Duser.home=\"{home}\""),
        format!("-Djava.io.tmpdir=\"{temporary}\""),
        format!("-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={proxy_port}"),
        format!("-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={proxy_port}"),
        "-Daether.connector.http.useSystemProperties=true".into(),
        env.text("JAVA_TOOL_OPTIONS").unwrap_or_default().into(),
    ];
    options.join(" ").trim_end().into()
}
