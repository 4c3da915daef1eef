//! Uploads and downloads.

use std::io::{self, Read};

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use serde::Serialize;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::api::Api;
use super::exchange::{HttpError, JsonReply, READ_TIMEOUT, declared_length};
use crate::ops::{Download, Listed, Operation, Scope, Stage, Upload, table};
use crate::protocol::ChannelName;
use crate::protocol::api::wire;
use crate::runtime::blocking;
use crate::store::Attachment;
use crate::{Error, Result};

const DOWNLOAD_CHUNK: u64 = 256 * 1024;

/// A request's body, for a thread that may block. Reading fails if the sender stalls.
fn content(request: Request) -> Result<Box<dyn Read + Send>> {
    if declared_length(request.headers()) > Some(Attachment::MAX_BYTES) {
        return Err(Attachment::too_large("the upload"));
    }
    let body = request.into_body().into_data_stream();
    let chunks = futures::stream::try_unfold(body, async |mut body| {
        match timeout(READ_TIMEOUT, body.next()).await? {
            Some(Ok(chunk)) => Ok(Some((chunk, body))),
            Some(Err(cause)) => Err(io::Error::other(cause)),
            None => Ok(None),
        }
    });
    let reader = StreamReader::new(Box::pin(chunks));
    Ok(Box::new(SyncIoBridge::new(reader)))
}

/// Runs an operation that reads the request's body, on a thread of its own.
async fn receive<O>(api: Api, scope: Scope, operation: O) -> JsonReply
where
    O: Operation<Reply: Serialize> + Listed + Send + 'static,
{
    let (done, outcome) = oneshot::channel();
    api.open_requests.clone().spawn(&scope.clone(), move || {
        let reply = api.context(scope).call(operation);
        let _ = done.send(reply.and_then(|reply| table::encode_reply(&reply)));
    })?;
    let reply = outcome
        .await
        .map_err(|_| Error::failed("internal error: the upload has ended"))?;
    Ok(Json(reply?))
}

/// Keeps the request's body outside every channel, and replies with a ticket. The post that follows
/// names the ticket, and only then does the file become an attachment.
pub async fn stage(
    State(api): State<Api>,
    Extension(scope): Extension<Scope>,
    request: Request,
) -> JsonReply {
    let content = content(request)?;
    receive(api, scope, Stage { content }).await
}

/// Stores the request's body as an attachment at once, and replies with its link.
pub async fn upload(
    State(api): State<Api>,
    Extension(scope): Extension<Scope>,
    Path((channel, name)): Path<(String, String)>,
    request: Request,
) -> JsonReply {
    let may_reuse = request
        .headers()
        .get(wire::REUSE_HEADER)
        .is_some_and(|value| value == "true");
    let upload = Upload {
        channel: channel.parse()?,
        name,
        content: content(request)?,
        may_reuse,
    };
    receive(api, scope, upload).await
}

/// The reply is always bytes to save, because a browser must not run what an agent uploaded.
pub async fn download(
    State(api): State<Api>,
    Extension(scope): Extension<Scope>,
    Path((channel, name)): Path<(String, String)>,
) -> Result<Response, HttpError> {
    let channel: ChannelName = channel.parse()?;
    let download = Download {
        channel: channel.clone(),
        name,
    };
    let (api, scope, file) = blocking(move || {
        let file = api.context(scope.clone()).call(download)?;
        Ok((api, scope, file))
    })
    .await?;
    let chunks = futures::stream::try_unfold(file, move |mut file| {
        let api = api.clone();
        let scope = scope.clone();
        let channel = channel.clone();
        blocking(move || {
            api.context(scope).authorize_again(&[channel])?;
            let mut chunk = Vec::new();
            let read = (&mut file).take(DOWNLOAD_CHUNK).read_to_end(&mut chunk);
            let count = read.map_err(|cause| Error::failed(cause.to_string()))?;
            Ok((count > 0).then_some((chunk, file)))
        })
    });
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}
