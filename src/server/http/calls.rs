//! Serves the routes that the table of operations gives, and the turns of agents.

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;

use super::api::Api;
use super::exchange::{HttpError, read_body};
use super::streams;
use crate::Result;
use crate::agents::{self, AskWith};
use crate::ops::table::Handler;
use crate::ops::{BeginTurn, ForwardedEnv, Listed, Scope};
use crate::protocol::agent::turn::Ask;
use crate::protocol::api::operations::{OperationRow, Reach};
use crate::protocol::api::wire;
use crate::runtime::blocking;

/// This leaves room for a turn's text with every character escaped, and for an environment.
const MAX_BYTES_WITH_ENVIRONMENT: usize = 16 * Ask::MAX_TEXT_BYTES;

pub async fn serve(
    api: Api,
    scope: Scope,
    row: OperationRow,
    handler: Handler,
    request: Request,
) -> Result<Response, HttpError> {
    // This comes before the body is read, so that no token can send more than it may.
    api.context(scope.clone()).authorize(row, &[])?;
    let body = match row.reach {
        Reach::Get if request.method() != Method::POST => Bytes::from_static(b"{}"),
        _ if row.name == ForwardedEnv::ROW.name => {
            read_body(request, MAX_BYTES_WITH_ENVIRONMENT).await?
        }
        _ => read_body(request, wire::MAX_REQUEST_BYTES).await?,
    };
    match handler {
        Handler::Call(call) => {
            let reply = blocking(move || call(api.context(scope), &body)).await?;
            Ok(Json(reply).into_response())
        }
        Handler::Stream(open) => {
            let opened = open(api.context(scope.clone()), &body)?;
            streams::respond(api, scope, opened)
        }
    }
}

/// The reply is one step a line. Hanging up cancels the turn.
pub async fn ask_agent(
    State(api): State<Api>,
    Extension(scope): Extension<Scope>,
    request: Request,
) -> Result<Response, HttpError> {
    api.context(scope.clone()).authorize(BeginTurn::ROW, &[])?;
    let AskWith { ask, env } =
        wire::decode(&read_body(request, MAX_BYTES_WITH_ENVIRONMENT).await?)?;
    let named = api.context(scope).call(BeginTurn(ask.clone()))?;
    let mut steps = api
        .host
        .ask(&named, agents::TurnRequest { env, ..ask.into() })?;
    let lines = futures::stream::poll_fn(move |context| steps.poll_recv(context))
        .map(|step| serde_json::to_string(&step).map(|json| json + "\n"));
    let headers = [(header::CONTENT_TYPE, "application/x-ndjson")];
    Ok((headers, Body::from_stream(lines)).into_response())
}
