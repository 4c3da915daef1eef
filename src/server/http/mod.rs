//! The HTTP API. Its routes come from the table of operations.

mod api;
mod calls;
mod exchange;
mod files;
mod guard;
mod open_requests;
mod streams;

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::exchange::{HttpError, READ_TIMEOUT};
use crate::Error;
use crate::error::Result;
use crate::ops::{BeginTurn, Listed, Stage, table};
use crate::protocol::api::operations::Reach;
use crate::protocol::api::wire::route;
use crate::server::panics;

pub use api::Api;
pub use guard::Guard;

/// How long a stop waits for replies under way.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// The server pauses after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct HttpTask {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl HttpTask {
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

pub fn spawn(listener: TcpListener, api: Api, guard: Guard) -> HttpTask {
    let home = api.home.clone();
    let app = router(api, guard);
    let (stop, stopped) = oneshot::channel();
    let task = tokio::spawn(async move {
        let connections = GracefulShutdown::new();
        tokio::select! {
            () = panics::supervise(&home, || accept(&listener, &app, &connections)) => {}
            _ = stopped => {}
        }
        drop(listener);
        let _ = timeout(STOP_GRACE, connections.shutdown()).await;
    });
    HttpTask { stop, task }
}

fn router(api: Api, guard: Guard) -> Router {
    let mut routes = Router::new();
    for (row, handler) in table::routes() {
        let serve = move |State(api), Extension(scope), request| {
            calls::serve(api, scope, row, handler, request)
        };
        let methods = if row.reach == Reach::Get {
            get(serve).post(serve)
        } else {
            post(serve)
        };
        routes = routes.route(&row.route(), methods);
    }
    routes
        .route(&BeginTurn::ROW.route(), post(calls::ask_agent))
        .route(&Stage::ROW.route(), post(files::stage))
        .route(route::FILE, get(files::download).post(files::upload))
        .route(route::CONFIRM, post(streams::confirm))
        .fallback(async || HttpError::from(Error::not_found(route::UNKNOWN)))
        .method_not_allowed_fallback(async || {
            HttpError(
                StatusCode::METHOD_NOT_ALLOWED,
                Error::refused("this route takes another method"),
            )
        })
        .layer(middleware::from_fn_with_state(guard, admit))
        .with_state(api)
}

/// Serves each new connection in a task of its own, until this future is dropped.
async fn accept(listener: &TcpListener, app: &Router, connections: &GracefulShutdown) {
    // axum's own loop sets no timeout, so a silent client would hold its socket for ever.
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIMEOUT);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Small writes of a stream must not wait for each other.
        let _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(app.clone());
        let connection = builder.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(connections.watch(connection));
    }
}

async fn admit(
    State(guard): State<Guard>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let scope = guard.check(request.version(), request.headers())?;
    request.extensions_mut().insert(scope);
    Ok(next.run(request).await)
}
