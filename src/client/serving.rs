//! Runs, starts and stops this home's server.
//!
//! A temporary server is one that a command started for its own work, and that exits once it is
//! idle. A lasting server runs until it is stopped, and takes the place of a temporary one.

use std::io::{self, BufReader};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::runtime::Runtime;

use super::connection::Client;
use super::detach::{self, Starter};
use crate::error::Kind;
use crate::fs::home::Reporter;
use crate::ops::{CallFailure, ForwardedEnv, HandOverEnvs, Listed, StopServer};
use crate::platform::signals;
use crate::ports::Parts;
use crate::server::{self, Options, Server};
use crate::store::host::server_lock::{self, ServerInfo};
use crate::store::{Fleet, Home};
use crate::{Error, Result, runtime};

/// The releases whose server cannot hand over its forwarded environments, so that its teams need
/// `desk up` after a restart. 0.1.0 did not state its release.
const RELEASES_WITHOUT_HANDOVER: [&str; 2] = ["", "0.2.0"];

/// How long we wait for a server to exit. It is well above the few seconds that a stopping server
/// allows for deliveries that are under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long we wait for a server that holds the lock to publish its address. It may first have to
/// wait for a killed server's lease to go stale.
const START_TIMEOUT: Duration = Duration::from_secs(8);

/// How many times a lasting server tries to take the place of a temporary one.
const MAX_TAKEOVERS: usize = 3;

impl Client {
    /// Serves the home in this process, until it is told to stop.
    ///
    /// Problems go to the log, and to `reporter`. A detached server's stderr is the log, so its
    /// `reporter` is muted once the server is ready, or each problem would be logged twice.
    pub fn serve(
        &self,
        options: &Options,
        is_detached: bool,
        reporter: Reporter,
        on_ready: impl FnOnce(&str),
    ) -> Result<()> {
        server::open_log(&self.home)?;
        let is_muted = Arc::new(AtomicBool::new(false));
        let reporter = unless_muted(reporter, is_muted.clone());
        let home = server::logged(&self.home.with_reporter(reporter));

        let runtime = runtime::new()?;
        let interrupted = {
            let _entered = runtime.enter();
            signals::interrupted()?
        };
        let server = self.start_in_process(&runtime, &home, options)?;
        on_ready(&server.url());
        is_muted.store(is_detached, Ordering::Relaxed);

        let served = runtime.block_on(server.run(interrupted));
        // A request that waits on a lock must not keep us from exiting.
        runtime.shutdown_background();
        served
    }

    /// Starts a server in this process. A lasting one first stops any temporary one.
    fn start_in_process(
        &self,
        runtime: &Runtime,
        home: &Home,
        options: &Options,
    ) -> Result<Server> {
        let start = || {
            let options = Options {
                is_standard: true,
                ..options.clone()
            };
            runtime.block_on(Server::start(home.clone(), Parts::standard(home), options))
        };
        if options.until_idle {
            return start();
        }

        let mut attempts = 0;
        loop {
            if self.has_temporary_server()? {
                self.stop_server()?;
            }
            attempts += 1;
            let started = start();
            // A command that waits for its round starts a temporary server whenever there is none,
            // so another one may have got in first.
            let should_retry =
                started.is_err() && attempts < MAX_TAKEOVERS && self.has_temporary_server()?;
            if !should_retry {
                return started;
            }
        }
    }

    /// Returns the address of a server that fits `options`, after starting one in the background if
    /// none is running.
    pub fn serve_detached(&self, options: &Options) -> Result<String> {
        if let Some(url) = self.fitting_server(options)? {
            return Ok(url);
        }
        let started = self.start_detached(options);
        // Another command may have started one at the same moment.
        if started.is_err()
            && let Some(url) = self.fitting_server(options)?
        {
            return Ok(url);
        }
        started
    }

    /// The running server's address, unless it is a temporary one that must give way. Fails if it
    /// listens elsewhere than `options` ask.
    fn fitting_server(&self, options: &Options) -> Result<Option<String>> {
        let Some(server) = self.started_server()? else {
            return Ok(None);
        };
        server.require_awake()?;
        if server.until_idle {
            return Ok(options.until_idle.then(|| server.url()));
        }

        // Port 0 stands for any port, and a server on every address is on loopback too.
        let fits_port = options
            .port
            .is_none_or(|port| port == 0 || port == server.port);
        let fits_host = server.host == options.host
            || (server.host.is_unspecified() && options.host.is_loopback());
        if !fits_port || !fits_host {
            let problem = format!("a server is already running, at {}", server.url());
            let hint = "to move it, stop it first: desk serve --stop";
            return Err(Error::refused(problem).hint(hint));
        }
        self.report_other_release();
        Ok(Some(server.url()))
    }

    fn start_detached(&self, options: &Options) -> Result<String> {
        // A session's environment belongs to its project, and must not be used for all work.
        let starter = if self.is_operator() {
            Starter::User
        } else {
            Starter::Command
        };
        detach::start(&self.home, options, starter)
    }

    /// Stops the server, and starts one of this release in the background, at the same address.
    pub fn restart_server(&self) -> Result<String> {
        let mut options = Options::default();
        if let Some(old) = server_lock::live_server(&self.home)? {
            options.host = old.host;
            options.port = Some(old.port);
            options.until_idle = old.until_idle;
            if !RELEASES_WITHOUT_HANDOVER.contains(&old.release.as_str()) {
                let envs = self.take_over_forwarded_envs();
                options.forwarded_envs = self.home.or_report(envs).unwrap_or_default();
            }
        }
        self.call(StopServer {})?;
        self.start_detached(&options)
    }

    /// Fetches the running server's forwarded environments, so that its successor can be given
    /// them.
    ///
    /// They may hold secrets, so the server never puts them in an HTTP reply. It writes them to a
    /// socket in the home, on which we listen.
    fn take_over_forwarded_envs(&self) -> Result<Vec<ForwardedEnv>> {
        let failed =
            |cause| Error::failed(format!("cannot take over the teams' variables: {cause}"));
        let server = self.server()?;
        let socket = server_lock::handover_socket(&self.home).map_err(failed)?;
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).map_err(failed)?;
        let receiver = thread::spawn(move || receive_forwarded_envs(&listener));

        // `call` would run the operation in this process, which has no forwarded environments.
        let handed_over = server.call_once(&HandOverEnvs {}, &self.identity);
        let _ = std::fs::remove_file(&socket);
        handed_over?;

        match receiver.join() {
            Ok(received) => received.map_err(failed),
            Err(_panic) => Err(failed(io::ErrorKind::Other.into())),
        }
    }

    /// Starts a temporary server, unless a server is running.
    pub fn ensure_server(&self, forwarded_env: Option<&ForwardedEnv>) -> Result<()> {
        if self.is_served() {
            return Ok(());
        }
        // A host in a fleet gets a lasting server. A temporary one would find itself idle while
        // another host works, and exit before the answer came.
        let is_in_fleet = Fleet::load(&self.home)?.is_some();
        self.start_server(&Options {
            // Port 0 picks a free port.
            port: Some(0),
            until_idle: !is_in_fleet,
            forwarded_envs: forwarded_env.cloned().into_iter().collect(),
            ..Options::default()
        })
    }

    /// Starts a lasting server, unless one is running.
    pub fn ensure_lasting_server(&self) -> Result<()> {
        match server_lock::live_server(&self.home)? {
            Some(server) if !server.until_idle => Ok(()),
            _ => self.start_server(&Options::default()),
        }
    }

    /// Starts a server in the background. If another command has started one first, ours fails to
    /// take the lock. That is no error, since either server will do.
    fn start_server(&self, options: &Options) -> Result<()> {
        if let Err(error) = detach::start(&self.home, options, Starter::Command)
            && !server_lock::is_taken(&self.home)?
        {
            return Err(error);
        }
        Ok(())
    }

    fn has_temporary_server(&self) -> Result<bool> {
        Ok(self
            .started_server()?
            .is_some_and(|server| server.until_idle))
    }

    /// The running server. One that holds the lock but is still starting has not published its
    /// address, so this waits for it.
    fn started_server(&self) -> Result<Option<ServerInfo>> {
        let started = Instant::now();
        while server_lock::is_taken(&self.home)? && started.elapsed() < START_TIMEOUT {
            if let Some(server) = server_lock::live_server(&self.home)? {
                return Ok(Some(server));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(None)
    }

    /// Stops this home's server, and waits until it has gone. Returns false if there was none.
    pub(super) fn stop_server(&self) -> Result<bool> {
        let Some(stopping) = server_lock::live_server(&self.home)? else {
            return Ok(false);
        };
        // Only a refusal counts, because a server that does not answer may be stopping already.
        if let Some(server) = self.own_server()?
            && let Err(CallFailure::Refused(error)) = server.call(StopServer::ROW, &json!({}))
        {
            return Err(error);
        }

        let started = Instant::now();
        while let Some(running) = server_lock::live_server(&self.home)?
            && running.pid == stopping.pid
        {
            if started.elapsed() > STOP_TIMEOUT {
                return Err(Error::new(Kind::TimedOut, "the server has not stopped")
                    .hint(format!("end it: kill {}", stopping.pid)));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(true)
    }
}

/// Wraps `reporter`, so that it hears nothing while `is_muted` is set.
fn unless_muted(reporter: Reporter, is_muted: Arc<AtomicBool>) -> Reporter {
    Arc::new(move |problem| {
        if !is_muted.load(Ordering::Relaxed) {
            reporter(problem);
        }
    })
}

fn receive_forwarded_envs(listener: &UnixListener) -> io::Result<Vec<ForwardedEnv>> {
    let (stream, _address) = listener.accept()?;
    Ok(serde_json::from_reader(BufReader::new(stream))?)
}
