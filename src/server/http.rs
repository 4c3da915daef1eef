//! The HTTP API. Each handler decodes a request, calls `ops`, and encodes the reply.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::guard::Guard;
use super::{Parts, blocking, dispatcher};
use crate::agents::Host;
use crate::error::Kind;
use crate::protocol::Conversation;
use crate::protocol::queue::{self, Status};
use crate::protocol::turn::Ask;
use crate::protocol::wire::{self, Action, Changed, Empty, Failure, Sessions, Success, route};
use crate::store::{Change, Disk, Home};
use crate::transport::Obstacle;
use crate::{Error, ops};

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a stop waits for replies under way.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// After a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const DOWNLOAD_CHUNK: u64 = 256 * 1024;

const PROBES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Api {
    pub home: Home,
    pub parts: Parts,
    pub dispatcher: dispatcher::Handle,
    pub host: Host,
    pub stop: Arc<Notify>,
}

pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Running {
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

pub fn spawn(listener: TcpListener, api: Api, guard: Guard) -> Running {
    let app = Router::new()
        .route(route::POST, post(post_message))
        .route(route::EDIT, post(edit_message))
        .route(route::DELETE, post(delete_message))
        .route(route::FILE, get(download))
        .route(route::ENGINE, get(engine_status))
        .route(route::ACTION, post(engine_action))
        .route(route::ASK, post(ask_agent))
        .route(route::STOP, post(stop_server))
        .fallback(async || Refusal::from(Error::not_found("there is no such route")))
        .method_not_allowed_fallback(async || {
            Refusal(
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
    Running { stop, task }
}

struct Refusal(StatusCode, Error);

type Reply<T> = Result<Json<Success<T>>, Refusal>;

impl From<Error> for Refusal {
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

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(Failure::from(self.1))).into_response()
    }
}

async fn admit(
    State(guard): State<Guard>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    guard.check(request.headers()).map_err(|(status, error)| Refusal(status, error))?;
    Ok(next.run(request).await)
}

/// A JSON body, read within our limits of size and time.
struct Decoded<T, const LIMIT: usize = { wire::MAX_REQUEST_BYTES }>(T);

impl<T: DeserializeOwned, S: Sync, const LIMIT: usize> FromRequest<S> for Decoded<T, LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let limit = LIMIT;
        let too_large = || Error::new(Kind::TooLarge, format!("the request is over {limit} bytes"));
        let declared = request.headers().get(header::CONTENT_LENGTH);
        if declared.and_then(|len| len.to_str().ok()?.parse::<u64>().ok()) > Some(limit as u64) {
            return Err(too_large().into());
        }
        let bytes = timeout(READ_TIMEOUT, to_bytes(request.into_body(), limit)).await;
        let stalled =
            |_| Refusal(StatusCode::REQUEST_TIMEOUT, Error::refused("the request stalled"));
        let bytes = bytes.map_err(stalled)?.map_err(|_| too_large())?;
        Ok(Self(wire::decode(&bytes)?))
    }
}

async fn post_message(
    State(api): State<Api>,
    Decoded(post): Decoded<wire::Post>,
) -> Reply<wire::Posted> {
    let Api { parts: Parts { store, router, .. }, dispatcher, .. } = api;
    let posted = blocking(move || {
        let posted = ops::messages::post(&*store, &*router, &post)?;
        dispatcher
            .changed(Change::Conversation(Conversation::new(&post.channel, posted.file.clone())));
        Ok(posted)
    });
    Ok(Json(posted.await?.into()))
}

async fn edit_message(
    State(api): State<Api>,
    Decoded(edit): Decoded<wire::Edit>,
) -> Reply<Changed> {
    let message = blocking(move || ops::messages::edit(&*api.parts.store, &edit)).await?;
    Ok(Json(Changed { message }.into()))
}

async fn delete_message(
    State(api): State<Api>,
    Decoded(delete): Decoded<wire::Delete>,
) -> Reply<Changed> {
    let message = blocking(move || ops::messages::delete(&*api.parts.store, &delete)).await?;
    Ok(Json(Changed { message }.into()))
}

/// Always as bytes to save: a browser must not run what an agent uploaded.
async fn download(
    State(api): State<Api>,
    Path((channel, name)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let file =
        blocking(move || Disk::new(api.home).open_attachment(&channel.parse()?, &name)).await?;
    let chunks = futures::stream::try_unfold(file, async |file| {
        blocking(move || {
            let mut chunk = Vec::new();
            let read = (&file).take(DOWNLOAD_CHUNK).read_to_end(&mut chunk);
            let count = read.map_err(|cause| Error::failed(cause.to_string()))?;
            Ok((count > 0).then_some((chunk, file)))
        })
        .await
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// The engine knows only how its last attempt went, so idle sessions are looked at now.
async fn engine_status(State(api): State<Api>) -> Reply<Sessions> {
    let mut sessions = Vec::new();
    for group in api.dispatcher.status().await?.chunks(PROBES_AT_ONCE) {
        let probes: JoinSet<_> =
            group.iter().map(|status| probed(api.parts.clone(), status.clone())).collect();
        sessions.extend(probes.join_all().await);
    }
    sessions.sort_by(|a, b| a.session_id.cmp(&b.session_id));
    Ok(Json(Sessions { sessions }.into()))
}

async fn probed(parts: Parts, status: Status) -> Status {
    if status.state != queue::State::Ready {
        return status;
    }
    let name = &status.session_id;
    let (state, reason) =
        match tokio::join!(parts.transport.probe(name), parts.transport.activity(name)) {
            // With nothing queued, a turn under way holds nothing.
            (Ok(()), state) | (Err(Obstacle::Held(_)), state @ queue::State::Busy) => (state, None),
            (Err(obstacle), _) => (obstacle.state(), Some(obstacle.reason().to_owned())),
        };
    Status { state, reason, ..status }
}

async fn engine_action(
    State(api): State<Api>,
    Decoded(action): Decoded<Action>,
) -> Reply<Sessions> {
    let Api { home, parts, dispatcher, .. } = api;
    let rebuilds = matches!(action, Action::RebuildEngine);
    match blocking(move || ops::engine::act(&home, &*parts.store, &action)).await? {
        Some((session, input)) => dispatcher.input(session, input),
        None if rebuilds => dispatcher.rebuild(),
        None => dispatcher.nudge_all(),
    }
    Ok(Json(Sessions { sessions: dispatcher.status().await? }.into()))
}

async fn stop_server(State(api): State<Api>) -> Reply<Empty> {
    api.stop.notify_one();
    Ok(Json(Empty {}.into()))
}

/// The reply is one step a line. Hanging up cancels the turn.
async fn ask_agent(
    State(api): State<Api>,
    Decoded(ask): Decoded<Ask, { 8 * Ask::MAX_TEXT_BYTES }>,
) -> Result<Response, Refusal> {
    let mut steps = api.host.ask(&ops::agents::require(&api.home, &ask.agent)?, ask.into())?;
    let lines = futures::stream::poll_fn(move |context| {
        steps
            .poll_recv(context)
            .map(|step| Some(serde_json::to_string(&step?).map(|json| json + "\n")))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}
