//! Sends a streaming operation's reply, one frame a line.
//!
//! Messages are marked read only once the client has printed them. So the server sends a flush
//! frame with a nonce, and waits for the client to post that nonce to [`confirm`].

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
use crate::server::panics;
use crate::server::timers::STREAM_HEARTBEAT;
use crate::{Error, Result};

/// How long a reader has to confirm that it printed what it was sent. A `wait` holds its member's
/// lock meanwhile.
const CONFIRM_WITHIN: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 32 * 1024;

struct StreamSink {
    open_requests: Arc<OpenRequests>,
    chunks: mpsc::Sender<Vec<u8>>,
    buffer: Vec<u8>,
    /// Whether a message has been written since the last flush.
    has_shown: bool,
}

fn reader_gone() -> Error {
    Error::new(Kind::ClosedPipe, "the reader has gone")
}

fn stay_unread(why: &str) -> Error {
    Error::new(Kind::TimedOut, format!("these messages stay unread: {why}"))
}

impl StreamSink {
    fn write(&mut self, frame: &Frame) -> Result<()> {
        serde_json::to_writer(&mut self.buffer, frame)
            .map_err(|cause| Error::failed(cause.to_string()))?;
        self.buffer.push(b'\n');
        Ok(())
    }

    fn send_buffer(&mut self) -> Result<()> {
        let chunk = std::mem::take(&mut self.buffer);
        self.chunks.blocking_send(chunk).map_err(|_| reader_gone())
    }

    fn send_now(&mut self, frame: &Frame) -> Result<()> {
        self.write(frame)?;
        self.send_buffer()
    }

    /// Waits until the reader says that it has printed all so far.
    fn handshake(&mut self) -> Result<()> {
        let confirmation = Confirmation {
            nonce: ids::hex(2)?,
        };
        let (sender, confirmed) = oneshot::channel();
        locked(&self.open_requests.unconfirmed).insert(confirmation.clone(), sender);
        let outcome = self
            .send_now(&Frame::Flush(Some(confirmation.clone())))
            .and_then(|()| Handle::current().block_on(self.await_confirmation(confirmed)));
        locked(&self.open_requests.unconfirmed).remove(&confirmation);
        outcome
    }

    async fn await_confirmation(&self, confirmed: oneshot::Receiver<()>) -> Result<()> {
        tokio::select! {
            biased;
            answer = timeout(CONFIRM_WITHIN, confirmed) => match answer {
                Ok(_) => Ok(()),
                Err(_) => Err(stay_unread("printing them took too long")),
            },
            () = self.chunks.closed() => Err(reader_gone()),
        }
    }
}

impl Sink for StreamSink {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.has_shown = true;
        self.write(&Frame::Message(entry.clone()))?;
        if self.buffer.len() > CHUNK_BYTES {
            self.send_buffer()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.has_shown = false;
        self.send_now(&Frame::Flush(None))
    }

    fn confirm(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_shown) {
            self.handshake()
        } else {
            self.flush()
        }
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.send_now(&Frame::Preface(preface))
    }
}

pub fn respond(api: Api, scope: Scope, operation: Opened) -> Result<Response, HttpError> {
    let (chunks, received) = mpsc::channel(4);
    let open_requests = api.open_requests.clone();
    let mut sink = StreamSink {
        open_requests,
        chunks,
        buffer: Vec::new(),
        has_shown: false,
    };
    api.open_requests.clone().spawn(&scope.clone(), move || {
        let last_frame = match panics::catch(|| operation(&api.context(scope), &mut sink)) {
            Ok(reply) => Frame::Done(reply),
            Err(error) => Frame::Failed(error.into()),
        };
        let _ = sink.send_now(&last_frame);
    })?;
    // While the operation is quiet, empty lines keep proxies from closing the connection.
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
    let is_told = waiter.is_some_and(|waiter| waiter.send(()).is_ok());
    if !is_told {
        return Err(stay_unread("the server had stopped waiting").into());
    }
    Ok(Json(table::encode_reply(&Empty {})?))
}
