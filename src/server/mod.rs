//! The server: owns a home, answers HTTP, and runs the engine's effects.
//!
//! One thread, the *dispatcher*, owns the engine and makes all decisions. Other threads reach it
//! through its `mailbox`. A new message goes from `intake` through `route` into a queue. From
//! there, `deliver` sends a prompt to a terminal or a command, and `jobs` runs a headless agent.

mod answers;
mod assignment;
mod boards;
mod cancellation;
pub mod deliver;
mod dispatcher;
mod effects;
mod forwarded_envs;
mod http;
mod intake;
mod job_notes;
mod job_turn;
mod jobs;
mod journal;
mod lease;
mod mailbox;
mod notifier;
mod options;
mod outbox;
mod panics;
mod pending_sends;
mod presence;
mod problems;
mod recipients;
mod rounds;
mod route;
mod terminals;
mod timers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::dispatcher::Dispatcher;
use self::effects::Effects;
use self::jobs::Worker;
use self::lease::Lease;
use self::mailbox::{Mail, Mailbox};
use self::terminals::TerminalMonitor;
use self::timers::{Clock, STOP_GRACE};
use crate::agents::AgentHost;
use crate::fleet::{Bridge, Links};
use crate::platform::process;
use crate::runtime::blocking;
use crate::store::host::home_token;
use crate::store::host::server_lock::ServerInfo;
use crate::store::{Disk, Home};
use crate::{Error, Result};

pub use crate::ports::Parts;
pub use options::{DEFAULT_PORT, Options};
pub use problems::{logged, open_log};

/// A server that owns its home and has taken in all that was posted while none ran.
pub struct Server {
    info: ServerInfo,
    lease: Lease,
    dispatcher: dispatcher::DispatcherThread,
    http: http::HttpTask,
    host: AgentHost,
    links: Links,
    _terminal_watch: AbortOnDropHandle<()>,
    stop_requested: Arc<Notify>,
}

impl Server {
    /// Needs a tokio runtime with I/O and time enabled.
    pub async fn start(home: Home, parts: Parts, options: Options) -> Result<Self> {
        process::allow_more_files();
        let leased_home = home.clone();
        let mut lease = blocking(move || Lease::acquire(&leased_home)).await?;
        let listener = bind(&options).await?;
        let info = describe(&options, &listener)?;
        home_token::token(&home)?;
        home.or_report(home.ensure_gitignore());
        lease.publish(&info)?;

        let (mailbox, mail) = Mailbox::open();
        let worker = Worker::new(home.clone(), parts.clone(), mailbox.clone());
        for forwarded in options.forwarded_envs.clone() {
            worker.forwarded_envs.add(&home, forwarded);
        }
        let disk = Disk::new(home.clone());
        let bridge = Bridge::open(&disk)?;
        let terminals = TerminalMonitor::default();
        let terminal_watch = watch_terminals(terminals.clone(), home.clone(), parts.clone());
        let effects = Effects::new(worker.clone(), bridge.clone(), Clock::default());
        let mut dispatcher = Dispatcher::new(effects, mail, terminals.clone(), options)?.spawn()?;

        let links = Links::start(&disk, &bridge, Arc::new(mailbox.clone())).await?;
        mailbox.send(Mail::Linked(links.clone()));

        let stop_requested = Arc::new(Notify::new());
        let guard = http::Guard::new(home.clone(), info.host);
        let api = http::Api {
            home,
            parts,
            dispatcher: mailbox,
            host: worker.host.clone(),
            forwarded_envs: worker.forwarded_envs,
            terminals,
            stop: stop_requested.clone(),
            open_requests: Arc::default(),
            bridge,
            links: links.clone(),
        };
        let http = http::spawn(listener, api, guard);

        dispatcher.ready().await?;
        let version = env!("CARGO_PKG_VERSION");
        let until_idle = info.until_idle;
        tracing::info!(version, pid = info.pid, url = %info.url(), until_idle, "the server is ready");
        Ok(Self {
            info,
            lease,
            dispatcher,
            http,
            host: worker.host,
            links,
            _terminal_watch: terminal_watch,
            stop_requested,
        })
    }

    pub fn url(&self) -> String {
        self.info.url()
    }

    /// Serves until `stop` completes, a client asks, it is idle if told so, or the lease is lost.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let lost_lease = tokio::select! {
            () = stop => None,
            () = self.stop_requested.notified() => None,
            () = self.dispatcher.ended() => None,
            error = self.lease.lost() => Some(error),
        };
        // Without the lease, another server may be delivering the same queues already.
        let grace = if lost_lease.is_some() {
            Duration::ZERO
        } else {
            STOP_GRACE
        };
        self.dispatcher.stop(grace);
        tokio::join!(self.dispatcher.ended(), self.host.close());
        tokio::join!(self.http.stop(), self.links.stop());

        let outcome = match lost_lease {
            Some(error) => Err(error),
            None => self.dispatcher.result(),
        };
        match &outcome {
            Ok(()) => tracing::info!("the server has stopped"),
            Err(error) => tracing::error!("the server has stopped: {}", error.one_line()),
        }
        outcome
    }
}

fn watch_terminals(monitor: TerminalMonitor, home: Home, parts: Parts) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let watch = || monitor.clone().watch(home.clone(), parts.clone());
        panics::supervise(&home, watch).await;
    }))
}

/// What clients are told about this server.
fn describe(options: &Options, listener: &TcpListener) -> Result<ServerInfo> {
    let address = listener
        .local_addr()
        .map_err(|cause| cannot_listen(options, &cause))?;
    Ok(ServerInfo {
        host: options.host,
        port: address.port(),
        pid: std::process::id(),
        until_idle: options.until_idle,
        is_standard: options.is_standard,
        release: ServerInfo::RELEASE.into(),
    })
}

/// If no port was asked for and the default one is taken, any free port will do.
async fn bind(options: &Options) -> Result<TcpListener> {
    let port = options.port.unwrap_or(DEFAULT_PORT);
    let mut bound = TcpListener::bind((options.host, port)).await;
    let is_taken = matches!(&bound, Err(cause) if cause.kind() == io::ErrorKind::AddrInUse);
    if is_taken && options.port.is_none() {
        bound = TcpListener::bind((options.host, 0)).await;
    }
    bound.map_err(|cause| cannot_listen(options, &cause))
}

fn cannot_listen(options: &Options, cause: &io::Error) -> Error {
    let address = SocketAddr::new(options.host, options.port.unwrap_or(DEFAULT_PORT));
    Error::failed(format!("cannot listen on {address}: {cause}"))
        .hint("choose another address with --port and --host; --port 0 picks a free port")
}
