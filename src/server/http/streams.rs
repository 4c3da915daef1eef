//! Requests whose reply is one frame a line, each served by the operation that a command would run.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Api, Caller, Decoded, HttpError, JsonReply};
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::access::Scope;
use crate::ops::message::reader::Sink;
use crate::ops::message::{ask, read, wait};
use crate::protocol::queries::{Confirmation, Frame, Preface, Question, Reading, Search, Wait};
use crate::protocol::wire::Empty;
use crate::protocol::{ChannelName, Entry};
use crate::runtime::{locked, spawn_thread};
use crate::{Error, Result};

/// For one token. Each has a thread.
const MAX_AT_ONCE: usize = 100;
/// Keeps proxies from closing a quiet stream.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// For a reader to say that it has printed what it was sent. A wait holds its member's lock meanwhile.
const CONFIRM_WITHIN: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct Streams {
    /// By token's id.
    running: Mutex<HashMap<String, Arc<()>>>,
    unconfirmed: Mutex<HashMap<Confirmation, oneshot::Sender<()>>>,
}

impl Streams {
    /// For work that lasts as long as its caller likes, and so must not hold up the blocking pool.
    pub fn spawn(&self, scope: &Scope, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let holder =
            if let Scope::Member(grant) = scope { grant.id.clone() } else { String::new() };
        let (counted, runtime) =
            (locked(&self.running).entry(holder).or_default().clone(), Handle::current());
        if Arc::strong_count(&counted) > MAX_AT_ONCE + 1 {
            return Err(Error::new(
                Kind::NoServer,
                format!("this token has {MAX_AT_ONCE} requests open already"),
            )
            .hint("give each runner a token of its own"));
        }
        let spawned = spawn_thread("stream", move || {
            let _held = (counted, runtime.enter());
            work();
        });
        spawned.map(drop)
    }
}

struct Outlet {
    api: Api,
    scope: Scope,
    /// Looked at again before each batch, since a token can be revoked and a member removed.
    channel: Option<ChannelName>,
    chunks: mpsc::Sender<Vec<u8>>,
    buffer: Vec<u8>,
    marks_as_read: bool,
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
            self.chunks.blocking_send(std::mem::take(&mut self.buffer)).map_err(hung_up)?;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if let Scope::Member(grant) = &self.scope
            && !self.api.home.grants()?.contains(grant)
        {
            return Err(Error::new(Kind::Forbidden, "the token has been revoked"));
        }
        self.channel.iter().try_for_each(|channel| self.scope.require(&self.api.disk(), channel))
    }

    fn confirm(&mut self) -> Result<()> {
        let (confirmation, (sender, confirmed)) =
            (Confirmation { nonce: ids::hex(2)? }, oneshot::channel());
        locked(&self.api.streams.unconfirmed).insert(confirmation.clone(), sender);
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
        locked(&self.api.streams.unconfirmed).remove(&confirmation);
        outcome
    }
}

impl Sink for Outlet {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if !std::mem::replace(&mut self.has_shown, true) {
            self.check()?;
        }
        self.put(&Frame::Message(entry.clone()), false)
    }

    fn flush(&mut self) -> Result<()> {
        match std::mem::take(&mut self.has_shown) {
            true if self.marks_as_read => self.confirm(),
            _ => self.check().and_then(|()| self.put(&Frame::Flush(None), true)),
        }
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.put(&Frame::Preface(preface), true)
    }
}

fn respond(
    (api, scope): (Api, Scope),
    channel: Option<ChannelName>,
    marks_as_read: bool,
    work: impl FnOnce(&Api, &Scope, &mut dyn Sink) -> Result<()> + Send + 'static,
) -> Result<Response, HttpError> {
    channel.iter().try_for_each(|channel| scope.require(&api.disk(), channel))?;
    let (chunks, received) = mpsc::channel(4);
    let mut outlet = Outlet {
        api: api.clone(),
        scope: scope.clone(),
        channel,
        chunks,
        buffer: Vec::new(),
        marks_as_read,
        has_shown: false,
    };
    api.streams.clone().spawn(&scope.clone(), move || {
        let last = work(&api, &scope, &mut outlet)
            .map_or_else(|error| Frame::Failed(error.into()), Frame::Done);
        let _ = outlet.put(&last, true);
    })?;
    let body = futures::stream::unfold(received, async |mut received| {
        let chunk =
            timeout(HEARTBEAT, received.recv()).await.unwrap_or_else(|_| Some(b"\n".into()))?;
        Some((Ok::<_, Infallible>(chunk), received))
    });
    // The second tells nginx to pass each line on at once.
    let headers =
        [(header::CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(body)).into_response())
}

pub async fn read(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut reading): Decoded<Reading>,
) -> Result<Response, HttpError> {
    scope.identify(&mut reading.identity)?;
    let (channel, unread) = (Some(reading.channel.clone()), reading.selection.unread);
    respond((api, scope), channel, unread, move |api, _, sink| {
        read::read(&api.disk(), &reading, sink)
    })
}

pub async fn search(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(search): Decoded<Search>,
) -> Result<Response, HttpError> {
    respond((api, scope), None, false, move |api, scope, sink| {
        let pattern = read::pattern(&search)?;
        read::search(&api.disk(), scope, search, pattern, sink)
    })
}

pub async fn wait(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut wait): Decoded<Wait>,
) -> Result<Response, HttpError> {
    scope.identify(&mut wait.identity)?;
    respond((api, scope), wait.channel.clone(), true, move |api, scope, sink| {
        wait::wait(&api.disk(), scope, &wait, sink)
    })
}

pub async fn ask(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut question): Decoded<Question>,
) -> Result<Response, HttpError> {
    scope.identify(&mut question.post.identity)?;
    let channel = Some(question.post.channel.clone());
    respond((api, scope), channel, false, move |api, _, sink| {
        ask::ask(&api.disk(), api, question, sink)
    })
}

pub async fn confirm(
    State(api): State<Api>,
    Decoded(confirmation): Decoded<Confirmation>,
) -> JsonReply<Empty> {
    let waiter = locked(&api.streams.unconfirmed).remove(&confirmation);
    let told = waiter.and_then(|waiter| waiter.send(()).ok());
    told.ok_or_else(|| {
        Error::new(Kind::TimedOut, "these messages stay unread: the server had stopped waiting")
    })?;
    Ok(Json(Empty {}.into()))
}
