//! The engine, agents and the server itself: for the home's own token only.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::task::JoinSet;

use super::{Api, Decoded, Refusal, Reply};
use crate::ops;
use crate::protocol::queue::{self, Status};
use crate::protocol::turn::Ask;
use crate::protocol::wire::{Action, Empty, Items, Sessions};
use crate::runtime::blocking;
use crate::server::Parts;
use crate::transport::Obstacle;

const PROBES_AT_ONCE: usize = 16;

/// The engine knows only how its last attempt went, so idle sessions are looked at now.
pub async fn engine_status(State(api): State<Api>) -> Reply<Sessions> {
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

pub async fn fleet_troubles(State(api): State<Api>) -> Reply<Items<String>> {
    let items = api.bridge.ports().filter_map(|port| port.trouble()).collect();
    Ok(Json(Items { items }.into()))
}

pub async fn engine_action(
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

pub async fn stop_server(State(api): State<Api>) -> Reply<Empty> {
    api.stop.notify_one();
    Ok(Json(Empty {}.into()))
}

/// The reply is one step a line. Hanging up cancels the turn.
pub async fn ask_agent(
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
