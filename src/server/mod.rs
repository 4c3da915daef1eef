//! The server: owns a home, answers HTTP, and runs the engine's effects.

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
mod jobs;
mod journal;
mod lease;
mod mailbox;
mod notifier;
mod options;
mod outbox;
mod pending_sends;
mod presence;
mod problems;
mod recipients;
mod rounds;
mod route;
mod terminals;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

use tokio::net::TcpListener;
use tokio::sync::Notify;

use self::dispatcher::Dispatcher;
use self::lease::Lease;
use crate::agents::{AgentHost, Hosting};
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
    _watching: AbortOnDropHandle<()>,
    stop_requested: Arc<Notify>,
}

impl Server {
    /// Needs a tokio runtime with I/O and time enabled.
    pub async fn start(home: Home, parts: Parts, options: Options) -> Result<Self> {
        process::allow_more_files();
        let claimed = home.clone();
        let mut lease = blocking(move || Lease::acquire(&claimed)).await?;
        let listener = bind(&options).await?;
        let port = listener
            .local_addr()
            .map_err(|cause| cannot_listen(&options, &cause))?
            .port();
        let Options {
            host,
            until_idle,
            is_standard,
            ..
        } = options;
        let pid = std::process::id();
        let release = ServerInfo::RELEASE.into();
        let info = ServerInfo {
            host,
            port,
            pid,
            until_idle,
            is_standard,
            release,
        };
        home_token::token(&home)?;
        home.or_report(home.ensure_gitignore());
        lease.publish(&info)?;

        let agents = AgentHost::new(home.clone(), Hosting::Server);
        let loans = forwarded_envs::ForwardedEnvs::default();
        for loan in options.loans.clone() {
            loans.add(&home, loan);
        }
        let disk = Disk::new(home.clone());
        let bridge = Bridge::open(&disk)?;
        let lookout = terminals::TerminalMonitor::default();
        let watching = tokio::spawn(lookout.clone().watch(home.clone(), parts.clone()));
        let _watching = AbortOnDropHandle::new(watching);
        let (mut dispatcher, handle) = Dispatcher::spawn(
            home.clone(),
            parts.clone(),
            agents.clone(),
            loans.clone(),
            bridge.clone(),
            lookout.clone(),
            options,
        )?;
        let links = Links::start(&disk, &bridge, Arc::new(handle.clone())).await?;
        handle.send(mailbox::Mail::Linked(links.clone()));
        let stop_requested = Arc::new(Notify::new());
        let guard = http::Guard::new(home.clone(), host);
        let api = http::Api {
            home,
            parts,
            dispatcher: handle,
            host: agents.clone(),
            loans,
            lookout,
            stop: stop_requested.clone(),
            open_requests: Arc::default(),
            bridge,
            links: links.clone(),
        };
        let http = http::spawn(listener, api, guard);
        dispatcher.ready().await?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(version, pid = info.pid, url = %info.url(), until_idle, "the server is ready");
        Ok(Self {
            info,
            lease,
            dispatcher,
            http,
            host: agents,
            links,
            _watching,
            stop_requested,
        })
    }

    pub fn url(&self) -> String {
        self.info.url()
    }

    /// Serves until `stop` completes, a client asks, it is idle if told so, or the lease is lost.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let lost = tokio::select! {
            () = stop => None,
            () = self.stop_requested.notified() => None,
            () = self.dispatcher.ended() => None,
            error = self.lease.lost() => Some(error),
        };
        // Without the lease, another server may be delivering the same queues already.
        self.dispatcher.stop(if lost.is_some() {
            Duration::ZERO
        } else {
            dispatcher::STOP_GRACE
        });
        tokio::join!(self.dispatcher.ended(), self.host.close());
        tokio::join!(self.http.stop(), self.links.stop());
        let outcome = lost.map_or_else(|| self.dispatcher.result(), Err);
        match &outcome {
            Ok(()) => tracing::info!("the server has stopped"),
            Err(error) => tracing::error!("the server has stopped: {}", error.one_line()),
        }
        outcome
    }
}

async fn bind(options: &Options) -> Result<TcpListener> {
    let at = |port| TcpListener::bind(SocketAddr::new(options.host, port));
    let bound = match (at(options.port.unwrap_or(DEFAULT_PORT)).await, options.port) {
        (Err(cause), None) if cause.kind() == io::ErrorKind::AddrInUse => at(0).await,
        (bound, _) => bound,
    };
    bound.map_err(|cause| cannot_listen(options, &cause))
}

fn cannot_listen(options: &Options, cause: &io::Error) -> Error {
    let address = SocketAddr::new(options.host, options.port.unwrap_or(DEFAULT_PORT));
    Error::failed(format!("cannot listen on {address}: {cause}"))
        .hint("choose another address with --port and --host; --port 0 picks a free port")
}
