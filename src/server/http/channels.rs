//! Requests about a channel that have one reply.

use std::io::{self, Read};

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Api, Caller, Decoded, HttpError, JsonReply, READ_TIMEOUT};
use crate::fleet::Site;
use crate::ops::message::ask::PostOffice;
use crate::ops::message::reader::ChannelSummary;
use crate::ops::message::status::Receipt;
use crate::protocol::wire::{
    self, Changed, Conditions, Items, Post, Posted, Prepare, Prepared, Target, Uploaded,
};
use crate::protocol::{ChannelName, Conversation, MessageId};
use crate::runtime::blocking;
use crate::store::{Attachment, Change, Disk};
use crate::{Error, Result, ops};

const DOWNLOAD_CHUNK: u64 = 256 * 1024;

impl Api {
    pub(super) fn disk(&self) -> Disk {
        Disk::new(self.home.clone())
    }
}

/// Only for threads that may block, within the runtime's context.
impl PostOffice for Api {
    fn post(&self, post: Post) -> Result<Posted> {
        let (conversation, port) = (post.conversation(), self.bridge.port(&post.channel));
        let append =
            |post: &Post| ops::message::post::post(&*self.parts.store, &*self.parts.router, post);
        let needs_agreement = port.is_some() && post.conditions != Conditions::default();
        let mut posted =
            if needs_agreement { self.links.post_agreed(post, append)? } else { append(&post)? };
        self.dispatcher.changed(Change::Conversation(conversation));
        if let Some(why) = port.and_then(|port| port.trouble()) {
            posted.warnings.push(format!("other hosts get this later: {why}"));
        }
        Ok(posted)
    }

    fn receipts(&self, at: &Conversation, id: &MessageId) -> Result<Vec<Receipt>> {
        let mut receipts =
            ops::message::status::of(&self.disk(), at, id, &self.dispatcher.statuses()?)?;
        self.links.ask_hosts(at, id, &mut receipts);
        Ok(receipts)
    }
}

async fn reply<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> JsonReply<T> {
    Ok(Json(blocking(work).await?.into()))
}

pub async fn post(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut post): Decoded<Post>,
) -> JsonReply<Posted> {
    reply(move || {
        scope.admit(&*api.parts.store, &post.channel, &mut post.identity)?;
        api.post(post)
    })
    .await
}

pub async fn edit(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut edit): Decoded<wire::Edit>,
) -> JsonReply<Changed> {
    reply(move || {
        scope.admit(&*api.parts.store, &edit.target.channel, &mut edit.target.identity)?;
        Ok(Changed { message: ops::message::post::edit(&*api.parts.store, &edit)? })
    })
    .await
}

pub async fn delete(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut delete): Decoded<wire::Delete>,
) -> JsonReply<Changed> {
    reply(move || {
        scope.admit(&*api.parts.store, &delete.target.channel, &mut delete.target.identity)?;
        Ok(Changed { message: ops::message::post::delete(&*api.parts.store, &delete)? })
    })
    .await
}

pub async fn list(
    State(api): State<Api>,
    Extension(scope): Caller,
) -> JsonReply<Items<ChannelSummary>> {
    reply(move || Ok(Items { items: ops::message::reader::list(&api.disk(), &scope)? })).await
}

pub async fn prepare(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(mut request): Decoded<Prepare>,
) -> JsonReply<Prepared> {
    reply(move || {
        scope.admit(&*api.parts.store, &request.conversation.channel, &mut request.identity)?;
        Ok(Prepared {
            after: ops::message::post_files::prepare(&*api.parts.store, &api.disk(), &request)?,
        })
    })
    .await
}

pub async fn receipts(
    State(api): State<Api>,
    Extension(scope): Caller,
    Decoded(target): Decoded<Target>,
) -> JsonReply<Items<Receipt>> {
    reply(move || {
        scope.require(&api.disk(), &target.channel)?;
        Ok(Items {
            items: api.receipts(&Conversation::new(&target.channel, target.thread), &target.id)?,
        })
    })
    .await
}

/// A request's body, for a thread that may block.
struct Incoming {
    chunks: BodyDataStream,
    chunk: Bytes,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = Handle::current()
                .block_on(async { timeout(READ_TIMEOUT, self.chunks.next()).await })?;
            let Some(chunk) = next else { return Ok(0) };
            self.chunk = chunk.map_err(io::Error::other)?;
        }
        self.chunk.split_to(buffer.len().min(self.chunk.len())).as_ref().read(buffer)
    }
}

pub async fn upload(
    State(api): State<Api>,
    Extension(scope): Caller,
    Path((channel, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> JsonReply<Uploaded> {
    let declared =
        headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared > Some(Attachment::MAX_BYTES) {
        return Err(Attachment::too_large("the upload").into());
    }
    let (may_reuse, disk) =
        (headers.get(wire::REUSE_HEADER).is_some_and(|value| value == "true"), api.disk());
    let (mut content, (done, outcome)) =
        (Incoming { chunks: body.into_data_stream(), chunk: Bytes::new() }, oneshot::channel());
    let channel: ChannelName = channel.parse()?;
    api.streams.spawn(&scope.clone(), move || {
        let stored = scope
            .require(&disk, &channel)
            .and_then(|()| disk.attach(&channel, &name, &mut content, may_reuse));
        let _ = done.send(stored);
    })?;
    let stored =
        outcome.await.map_err(|_| Error::failed("internal error: the upload has ended"))??;
    Ok(Json(Uploaded { link: stored.link() }.into()))
}

/// Always as bytes to save: a browser must not run what an agent uploaded.
pub async fn download(
    State(api): State<Api>,
    Extension(scope): Caller,
    Path((channel, name)): Path<(String, String)>,
) -> Result<Response, HttpError> {
    let file = blocking(move || {
        let (disk, channel) = (api.disk(), channel.parse()?);
        scope.require(&disk, &channel).and_then(|()| disk.open_attachment(&channel, &name))
    })
    .await?;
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
