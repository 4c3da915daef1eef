//! Sends a streaming operation's reply, one frame a line.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Api;
use super::exchange::{HttpError, JsonReply, read_body};
use super::open_requests::OpenRequests;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::table::{self, Opened};
use crate::ops::{Scope, Sink};
use crate::protocol::Entry;
use crate::protocol::api::queries::{Confirmation, Frame, Preface};
use crate::protocol::api::wire::{self, Empty};
use crate::runtime::locked;
use crate::server::timers::STREAM_HEARTBEAT;
use crate::{Error, Result};

/// For a reader to say that it has printed what it was sent. A wait holds its member's lock meanwhile.
const CONFIRM_WITHIN: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 32 * 1024;

struct Outlet {
    open_requests: Arc<OpenRequests>,
    chunks: mpsc::Sender<Vec<u8>>,
    buffer: Vec<u8>,
    /// Whether it has sent a message since the last flush.
    has_shown: bool,
}

fn hung_up<T>(_: T) -> Error {
    Error::new(Kind::ClosedPipe, "the reader has gone")
}

impl Outlet {
    fn put(&mut self, frame: &Frame, at_once: bool) -> Result<()> {
        serde_json::to_writer(&mut self.buffer, frame)
            .map_err(|cause| Error::failed(cause.to_string()))?;
        self.buffer.push(b'\n');
        if at_once || self.buffer.len() > CHUNK_BYTES {
            self.chunks
                .blocking_send(std::mem::take(&mut self.buffer))
                .map_err(hung_up)?;
        }
        Ok(())
    }

    /// Waits until the reader says that it has printed all so far.
    fn handshake(&mut self) -> Result<()> {
        let (confirmation, (sender, confirmed)) = (
            Confirmation {
                nonce: ids::hex(2)?,
            },
            oneshot::channel(),
        );
        locked(&self.open_requests.unconfirmed).insert(confirmation.clone(), sender);
        let outcome = self.put(&Frame::Flush(Some(confirmation.clone())), true).and_then(|()| {
            Handle::current().block_on(async {
                tokio::select! {
                    biased;
                    answer = timeout(CONFIRM_WITHIN, confirmed) => answer.map(drop).map_err(|_| {
                        Error::new(Kind::TimedOut, "these messages stay unread: printing them took too long")
                    }),
                    () = self.chunks.closed() => Err(hung_up(())),
                }
            })
        });
        locked(&self.open_requests.unconfirmed).remove(&confirmation);
        outcome
    }
}

impl Sink for Outlet {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.has_shown = true;
        self.put(&Frame::Message(entry.clone()), false)
    }

    fn flush(&mut self) -> Result<()> {
        self.has_shown = false;
        self.put(&Frame::Flush(None), true)
    }

    fn confirm(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_shown) {
            self.handshake()
        } else {
            self.flush()
        }
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.put(&Frame::Preface(preface), true)
    }
}

pub fn respond(api: Api, scope: Scope, operation: Opened) -> Result<Response, HttpError> {
    let (chunks, received) = mpsc::channel(4);
    let open_requests = api.open_requests.clone();
    let mut outlet = Outlet {
        open_requests,
        chunks,
        buffer: Vec::new(),
        has_shown: false,
    };
    api.open_requests.clone().spawn(&scope.clone(), move || {
        let outcome = operation(&api.context(scope), &mut outlet);
        let _ = outlet.put(
            &outcome.map_or_else(|error| Frame::Failed(error.into()), Frame::Done),
            true,
        );
    })?;
    let body = futures::stream::unfold(received, async |mut received| {
        let chunk = timeout(STREAM_HEARTBEAT, received.recv())
            .await
            .unwrap_or_else(|_| Some(b"\n".into()))?;
        Some((Ok::<_, Infallible>(chunk), received))
    });
    // The second header tells nginx to pass each line on at once.
    let headers = [
        (header::CONTENT_TYPE.as_str(), "application/x-ndjson"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}

pub async fn confirm(State(api): State<Api>, request: axum::extract::Request) -> JsonReply {
    let confirmation: Confirmation =
        wire::decode(&read_body(request, wire::MAX_REQUEST_BYTES).await?)?;
    let waiter = locked(&api.open_requests.unconfirmed).remove(&confirmation);
    let told = waiter.and_then(|waiter| waiter.send(()).ok());
    told.ok_or_else(|| {
        Error::new(
            Kind::TimedOut,
            "these messages stay unread: the server had stopped waiting",
        )
    })?;
    Ok(Json(table::encode_reply(&Empty {})?))
}
