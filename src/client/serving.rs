//! Running, starting and stopping this home's server.

use std::io::{self, BufReader};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::connection::Client;
use super::detach::{self, Starter};
use crate::error::Kind;
use crate::fs::home::Reporter;
use crate::ops::{CallFailure, ForwardedEnv, HandOverEnvs, Listed, StopServer};
use crate::platform::signals;
use crate::ports::Parts;
use crate::server::{self, Options, Server};
use crate::store::host::server_lock;
use crate::{Error, Result, runtime};

/// The releases whose server cannot hand its loans over, so that its teams need `desk up` after a
/// restart. 0.1.0 did not state its release.
const WITHOUT_HANDOVER: [&str; 2] = ["", "0.2.0"];

/// A stop may take longer than the time that the server gives to sends under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

const STOP_POLL: Duration = Duration::from_millis(10);

/// Long enough for a starting server to wait out the lease of one that was killed.
const START_TIMEOUT: Duration = Duration::from_secs(8);

/// How often a lasting server tries to take the place of temporary ones.
const MAX_TAKEOVERS: usize = 3;

impl Client {
    /// Serves the home in this process, until it is told to stop. Problems go to the log, and to
    /// `reporter` too, unless the server is detached and has become ready.
    pub fn serve(
        &self,
        options: &Options,
        is_detached: bool,
        reporter: Reporter,
        on_ready: impl FnOnce(&str),
    ) -> Result<()> {
        server::open_log(&self.home)?;
        let is_unheard = Arc::new(AtomicBool::new(false));
        let is_quiet = is_unheard.clone();
        let home = server::logged(&self.home.with_reporter(Arc::new(move |problem| {
            if !is_quiet.load(Ordering::Relaxed) {
                reporter(problem);
            }
        })));
        let runtime = runtime::new()?;
        let interrupted = {
            let _entered = runtime.enter();
            signals::interrupted()?
        };
        let mut takeovers = 0;
        let server = loop {
            if !options.until_idle {
                self.displace_temporary_server()?;
            }
            takeovers += 1;
            match runtime.block_on(Server::start(
                home.clone(),
                Parts::standard(&home),
                Options {
                    is_standard: true,
                    ..options.clone()
                },
            )) {
                // A command that waits for its round starts a temporary server whenever there is none.
                Err(_)
                    if !options.until_idle
                        && takeovers < MAX_TAKEOVERS
                        && self.has_temporary_server()? => {}
                started => break started?,
            }
        };
        on_ready(&server.url());
        is_unheard.store(is_detached, Ordering::Relaxed);
        let served = runtime.block_on(server.run(interrupted));
        // A request that waits on a lock must not keep us from exiting.
        runtime.shutdown_background();
        served
    }

    /// Starts a server in the background, and returns its address once it is ready.
    pub fn serve_detached(&self, options: &Options) -> Result<String> {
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
            (options.host, options.port, options.until_idle) =
                (old.host, Some(old.port), old.until_idle);
            if !WITHOUT_HANDOVER.contains(&old.release.as_str()) {
                options.loans = self
                    .home
                    .or_report(self.take_over_loans())
                    .unwrap_or_default();
            }
        }
        self.call(StopServer {})?;
        self.serve_detached(&options)
    }

    fn take_over_loans(&self) -> Result<Vec<ForwardedEnv>> {
        let failed =
            |cause| Error::failed(format!("cannot take over the teams' variables: {cause}"));
        let server = self.server()?;
        let path = server_lock::handover_socket(&self.home).map_err(failed)?;
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(&path).map_err(failed)?;
        let reader = thread::spawn(move || -> io::Result<Vec<ForwardedEnv>> {
            Ok(serde_json::from_reader(BufReader::new(
                listener.accept()?.0,
            ))?)
        });
        // `call` would run it in this process, which has been lent nothing.
        let asked = self.send(&server, &HandOverEnvs {}, &self.identity);
        let _ = std::fs::remove_file(&path);
        asked?;
        reader
            .join()
            .unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
            .map_err(failed)
    }

    /// Another command may be doing the same, and then its server does for both.
    pub(super) fn start_server(&self, options: &Options) -> Result<()> {
        match detach::start(&self.home, options, Starter::Command) {
            Err(error) if !server_lock::is_taken(&self.home)? => Err(error),
            _ => Ok(()),
        }
    }

    pub fn ensure_lasting_server(&self) -> Result<()> {
        match server_lock::live_server(&self.home)? {
            Some(server) if !server.until_idle => Ok(()),
            _ => self.start_server(&Options::default()),
        }
    }

    /// If a server is still starting, this waits to see which kind it is.
    fn has_temporary_server(&self) -> Result<bool> {
        let started = Instant::now();
        while server_lock::is_taken(&self.home)? && started.elapsed() < START_TIMEOUT {
            if let Some(server) = server_lock::live_server(&self.home)? {
                return Ok(server.until_idle);
            }
            thread::sleep(STOP_POLL);
        }
        Ok(false)
    }

    /// A server that runs only until it is idle gives way to one that stays.
    fn displace_temporary_server(&self) -> Result<()> {
        if self.has_temporary_server()? {
            self.stop_server()?;
        }
        Ok(())
    }

    /// Stops this home's server and waits until it has gone. False if there was none.
    pub(super) fn stop_server(&self) -> Result<bool> {
        let home = &self.home;
        let Some(stopping) = server_lock::live_server(home)? else {
            return Ok(false);
        };
        let is_running = || -> Result<bool> {
            Ok(server_lock::live_server(home)?.is_some_and(|now| now.pid == stopping.pid))
        };
        let asked = self
            .own_server()?
            .map(|server| server.call(StopServer::ROW, &json!({})));
        if let Some(Err(CallFailure::Refused(error))) = asked {
            return Err(error);
        }
        // Silence may only mean that it was stopping already.
        let started = Instant::now();
        while is_running()? {
            if started.elapsed() > STOP_TIMEOUT {
                return Err(Error::new(Kind::TimedOut, "the server has not stopped")
                    .hint(format!("end it: kill {}", stopping.pid)));
            }
            thread::sleep(STOP_POLL);
        }
        Ok(true)
    }
}
