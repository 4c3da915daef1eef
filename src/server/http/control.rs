//! The engine, agents and the server itself: for the home's own token only.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::task::JoinSet;

use super::{Api, Decoded, HttpError, JsonReply};
use crate::agents::{AskWith, Request};
use crate::error::Result;
use crate::ops;
use crate::protocol::queue::{self, Status};
use crate::protocol::turn::Ask;
use crate::protocol::wire::{Empty, EngineAction, Items, Sessions};
use crate::runtime::blocking;
use crate::server::Loan;
use crate::transport::Obstacle;

const PROBES_AT_ONCE: usize = 16;

/// Room for a turn's text with every character escaped, and for an environment.
const MAX_BYTES: usize = 16 * Ask::MAX_TEXT_BYTES;

/// The engine knows only how its last attempt went, so idle sessions are looked at now.
pub async fn engine_status(State(api): State<Api>) -> JsonReply<Sessions> {
    let mut sessions = Vec::new();
    for group in api.dispatcher.status().await?.chunks(PROBES_AT_ONCE) {
        let probes: JoinSet<_> =
            group.iter().map(|status| probed(api.clone(), status.clone())).collect();
        sessions.extend(probes.join_all().await);
    }
    sessions.sort_by(|a, b| a.session_id.cmp(&b.session_id));
    Ok(Json(Sessions { sessions }.into()))
}

async fn probed(api: Api, status: Status) -> Status {
    let (transport, name) = (&api.parts.transport, &status.session_id);
    let obstacle = match status.state {
        queue::State::Ready => match api.host.obstacle(name) {
            Some(obstacle) => obstacle,
            None => match transport.probe(name).await {
                Ok(()) => return Status { state: transport.activity(name).await, ..status },
                Err(obstacle) => obstacle,
            },
        },
        // A prompt that has been handed over may be waiting behind a dialog.
        queue::State::Busy => match transport.probe(name).await {
            Err(obstacle @ Obstacle::Held(_)) => obstacle,
            _ => return status,
        },
        _ => return status,
    };
    // With nothing queued, a turn under way needs no explaining.
    let reason = (obstacle.state() != queue::State::Busy).then(|| obstacle.reason().to_owned());
    Status { state: obstacle.state(), reason, ..status }
}

pub async fn fleet_troubles(State(api): State<Api>) -> JsonReply<Items<String>> {
    let items = api.bridge.ports().filter_map(|port| port.trouble()).collect();
    Ok(Json(Items { items }.into()))
}

pub async fn engine_action(
    State(api): State<Api>,
    Decoded(action): Decoded<EngineAction>,
) -> JsonReply<Sessions> {
    let Api { home, parts, dispatcher, .. } = api;
    let rebuilds = matches!(action, EngineAction::RebuildEngine);
    match blocking(move || ops::admin::engine::act(&home, &*parts.store, &action)).await? {
        Some((session, input)) => dispatcher.input(session, input),
        None if rebuilds => dispatcher.rebuild(),
        None => dispatcher.nudge_all(),
    }
    Ok(Json(Sessions { sessions: dispatcher.status().await? }.into()))
}

pub async fn stop_server(State(api): State<Api>) -> JsonReply<Empty> {
    api.stop.notify_one();
    Ok(Json(Empty {}.into()))
}

pub async fn lend(
    State(api): State<Api>,
    Decoded(loan): Decoded<Loan, MAX_BYTES>,
) -> JsonReply<Empty> {
    let add = move || {
        api.loans.add(&api.home, loan);
        Ok(Empty {})
    };
    Ok(Json(blocking(add).await?.into()))
}

/// The reply is one step a line. Hanging up cancels the turn.
pub async fn ask_agent(
    State(api): State<Api>,
    Decoded(AskWith { ask, env }): Decoded<AskWith, MAX_BYTES>,
) -> Result<Response, HttpError> {
    let named = ops::agent::create::require(&api.home, &ask.agent)?;
    let mut steps = api.host.ask(&named, Request { env, ..ask.into() })?;
    let lines = futures::stream::poll_fn(move |context| {
        steps
            .poll_recv(context)
            .map(|step| Some(serde_json::to_string(&step?).map(|json| json + "\n")))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}
