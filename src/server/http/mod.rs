//! The HTTP API. Each handler decodes a request, calls `ops`, and encodes the reply.

mod channels;
mod control;
mod guard;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::mailbox::Mailbox;
use crate::Error;
use crate::agents::Host;
use crate::error::{Kind, Result};
use crate::fleet::{Bridge, Links};
use crate::ops::access::Scope;
use crate::ports::Parts;
use crate::protocol::wire::{self, Failure, Success, route};
use crate::store::Home;

pub use guard::Guard;

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a stop waits for replies under way.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// After a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Api {
    pub home: Home,
    pub parts: Parts,
    pub dispatcher: Mailbox,
    pub host: Host,
    pub loans: super::loans::Loans,
    pub stop: Arc<Notify>,
    pub bridge: Bridge,
    pub links: Links,
    pub streams: Arc<streams::Streams>,
}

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
    let app = Router::new()
        .route(route::ENGINE, get(control::engine_status))
        .route(route::ACTION, post(control::engine_action))
        .route(route::ASK, post(control::ask_agent))
        .route(route::LEND, post(control::lend))
        .route(route::FLEET, get(control::fleet_troubles))
        .route(route::STOP, post(control::stop_server))
        // It covers the routes above. Each of those below checks its own channel and speaker.
        .route_layer(middleware::from_fn(require_home))
        .route(route::POST, post(channels::post))
        .route(route::EDIT, post(channels::edit))
        .route(route::DELETE, post(channels::delete))
        .route(route::FILE, get(channels::download).post(channels::upload))
        .route(route::LIST, get(channels::list))
        .route(route::PREPARE, post(channels::prepare))
        .route(route::RECEIPTS, post(channels::receipts))
        .route(route::READ, post(streams::read))
        .route(route::SEARCH, post(streams::search))
        .route(route::WAIT, post(streams::wait))
        .route(route::QUESTION, post(streams::ask))
        .route(route::CONFIRM, post(streams::confirm))
        .fallback(async || HttpError::from(Error::not_found("there is no such route")))
        .method_not_allowed_fallback(async || {
            HttpError(
                StatusCode::METHOD_NOT_ALLOWED,
                Error::refused("this route takes another method"),
            )
        })
        .layer(middleware::from_fn_with_state(guard, admit))
        .with_state(api);
    let (stop, mut stopped) = oneshot::channel();
    let task = tokio::spawn(async move {
        let connections = GracefulShutdown::new();
        // axum's own loop sets no timeout, so a silent client would hold its socket for ever.
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = &mut stopped => break,
            };
            let Ok((socket, _)) = accepted else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            // Small writes of a stream must not wait for each other.
            let _ = socket.set_nodelay(true);
            let service = TowerToHyperService::new(app.clone());
            tokio::spawn(
                connections.watch(builder.serve_connection(TokioIo::new(socket), service)),
            );
        }
        drop(listener);
        let _ = timeout(STOP_GRACE, connections.shutdown()).await;
    });
    HttpTask { stop, task }
}

struct HttpError(StatusCode, Error);

type JsonReply<T> = Result<Json<Success<T>>, HttpError>;

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            Kind::Refused | Kind::Usage => StatusCode::BAD_REQUEST,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Conflict => StatusCode::CONFLICT,
            Kind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Kind::TimedOut | Kind::NoServer => StatusCode::SERVICE_UNAVAILABLE,
            Kind::Failed | Kind::Unsynced | Kind::NoAnswer | Kind::ClosedPipe => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self(status, error)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, Json(Failure::from(self.1))).into_response()
    }
}

type Caller = Extension<Scope>;

async fn admit(
    State(guard): State<Guard>,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let scope =
        guard.check(request.headers()).map_err(|(status, error)| HttpError(status, error))?;
    request.extensions_mut().insert(scope);
    Ok(next.run(request).await)
}

async fn require_home(
    Extension(scope): Caller,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    scope.require_home()?;
    Ok(next.run(request).await)
}

/// A JSON body, read within our limits of size and time.
struct Decoded<T, const LIMIT: usize = { wire::MAX_REQUEST_BYTES }>(T);

impl<T: DeserializeOwned, S: Sync, const LIMIT: usize> FromRequest<S> for Decoded<T, LIMIT> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> Result<Self, HttpError> {
        let limit = LIMIT;
        let too_large = || Error::new(Kind::TooLarge, format!("the request is over {limit} bytes"));
        let declared = request.headers().get(header::CONTENT_LENGTH);
        if declared.and_then(|len| len.to_str().ok()?.parse::<u64>().ok()) > Some(limit as u64) {
            return Err(too_large().into());
        }
        let bytes = timeout(READ_TIMEOUT, to_bytes(request.into_body(), limit)).await;
        let stalled =
            |_| HttpError(StatusCode::REQUEST_TIMEOUT, Error::refused("the request stalled"));
        let bytes = bytes.map_err(stalled)?.map_err(|_| too_large())?;
        Ok(Self(wire::decode(&bytes)?))
    }
}
