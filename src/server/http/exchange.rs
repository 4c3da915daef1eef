//! Reading a request's body, and turning an error into a reply.

use std::time::Duration;

use axum::Json;
use axum::body::{Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::time::timeout;

use crate::Error;
use crate::error::{Kind, Result};
use crate::protocol::api::wire::Failure;
use crate::protocol::text;

/// A client has this long to send a request's head, and as long again for its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HttpError(pub StatusCode, pub Error);

pub type JsonReply = Result<Json<Value>, HttpError>;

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
        if self.0.is_server_error() {
            tracing::warn!("a request failed: {}", text::inert_line(&self.1.message));
        }
        (self.0, Json(Failure::from(self.1))).into_response()
    }
}

/// Reads a body within our limits of size and time.
pub async fn read_body(request: Request, limit: usize) -> Result<Bytes, HttpError> {
    let too_large = || Error::new(Kind::TooLarge, format!("the request is over {limit} bytes"));
    // A body that declares no length passes this check, and `to_bytes` limits it instead.
    if declared_length(request.headers()) > Some(limit as u64) {
        return Err(too_large().into());
    }
    let bytes = timeout(READ_TIMEOUT, to_bytes(request.into_body(), limit)).await;
    let stalled = |_| {
        HttpError(
            StatusCode::REQUEST_TIMEOUT,
            Error::refused("the request stalled"),
        )
    };
    Ok(bytes.map_err(stalled)?.map_err(|_| too_large())?)
}

pub fn declared_length(headers: &axum::http::HeaderMap) -> Option<u64> {
    headers
        .get(header::CONTENT_LENGTH)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}
