//! Binds each row of the table of operations to its type, and gives the HTTP routes.
//!
//! The table is the macro `with_operations!` in `protocol/api/operations.rs`, which cannot name the
//! types of this layer. It calls `bind_rows!` with every row, and that implements [`Listed`] and
//! [`Callable`] for each type.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::operation::{Callable, Codec, Listed, Operation, Stream};
use super::sink::Sink;
use crate::protocol::api::operations::{Access, OperationRow, row, with_operations};
use crate::protocol::api::wire::{self, Identity};
use crate::{Error, Result};

/// A streaming operation that has been decoded and authorized.
pub type Opened = Box<dyn FnOnce(&Context<'_>, &mut dyn Sink) -> Result<()> + Send>;

/// Serves an operation from the JSON of its request.
#[derive(Clone, Copy)]
pub enum Handler {
    Call(fn(Context<'_>, &[u8]) -> Result<Value>),
    Stream(fn(Context<'_>, &[u8]) -> Result<Opened>),
}

/// A request's JSON has the operation's fields, and beside them who is calling.
#[derive(Serialize)]
struct RequestEnvelope<'a, O> {
    #[serde(flatten)]
    operation: &'a O,
    #[serde(flatten)]
    identity: Option<&'a Identity>,
}

pub fn encode<O: Serialize + Listed>(operation: &O, identity: &Identity) -> Result<Value> {
    to_value(&RequestEnvelope {
        operation,
        identity: carries_identity(O::ROW).then_some(identity),
    })
}

/// Only a member's request says who is calling. Any other is the operator's, and may use
/// `sessionId` for its target, as an engine action does.
fn carries_identity(row: OperationRow) -> bool {
    row.access == Access::Member
}

fn to_value(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|cause| Error::failed(cause.to_string()))
}

fn decode_request<'a, O: DeserializeOwned + Listed>(
    cx: Context<'a>,
    request: &[u8],
) -> Result<(Context<'a>, O)> {
    let operation = wire::decode(request)?;
    if carries_identity(O::ROW) {
        return Ok((cx.claiming(wire::decode(request)?)?, operation));
    }
    Ok((cx, operation))
}

/// A reply is an object with `"ok":true`. Any other value stands in it as `items`.
pub fn encode_reply(reply: &impl Serialize) -> Result<Value> {
    let mut fields = match to_value(reply)? {
        Value::Object(fields) => fields,
        other => [("items".to_owned(), other)].into_iter().collect(),
    };
    fields.insert("ok".into(), true.into());
    Ok(fields.into())
}

pub fn decode_reply<T: DeserializeOwned>(mut reply: Value) -> serde_json::Result<T> {
    let items = reply.get_mut("items").map(Value::take);
    serde_json::from_value(items.unwrap_or(reply))
}

fn serve<O>(cx: Context<'_>, request: &[u8]) -> Result<Value>
where
    O: Operation<Reply: Serialize> + Listed + DeserializeOwned,
{
    let (cx, operation) = decode_request::<O>(cx, request)?;
    encode_reply(&cx.call(operation)?)
}

fn open<S: Stream + Listed + Send + 'static>(cx: Context<'_>, request: &[u8]) -> Result<Opened> {
    let (cx, operation) = decode_request::<S>(cx, request)?;
    // Access is checked here too, so that a refusal can still have an HTTP status.
    cx.authorize(S::ROW, &operation.channels())?;
    let identity = cx.identity;
    Ok(Box::new(move |cx, sink| {
        Context {
            identity,
            ..cx.clone()
        }
        .stream(operation, sink)
    }))
}

// Implements `Callable` by how a row is reached. Only a row with a JSON route gets a codec.
macro_rules! callable {
    ($type:ty, Stream) => {};
    ($type:ty, Get) => {
        callable!($type, Post);
    };
    ($type:ty, Post) => {
        impl Callable for $type {
            const CODEC: Option<Codec<Self>> = Some(Codec {
                encode,
                decode: decode_reply,
            });
        }
    };
    ($type:ty, $other:ident) => {
        impl Callable for $type {
            const CODEC: Option<Codec<Self>> = None;
        }
    };
}

// The handler of a row's JSON route, or `None` if it has no such route.
macro_rules! handler {
    ($type:ty, Stream) => {
        Some(Handler::Stream(open::<$type>))
    };
    ($type:ty, Get) => {
        Some(Handler::Call(serve::<$type>))
    };
    ($type:ty, Post) => {
        Some(Handler::Call(serve::<$type>))
    };
    ($type:ty, $other:ident) => {
        None
    };
}

macro_rules! bind_rows {
    ($($type:ident: $name:literal, $access:ident $(($why:literal))?, $reach:ident, $offered:tt;)*) => {
        $(
            impl Listed for super::$type {
                const ROW: OperationRow = row!($type: $name, $access $(($why))?, $reach, $offered);
            }
            callable!(super::$type, $reach);
        )*

        /// The operations that have a JSON route.
        pub fn routes() -> impl Iterator<Item = (OperationRow, Handler)> {
            let rows = [$((<super::$type>::ROW, handler!(super::$type, $reach))),*];
            rows.into_iter().filter_map(|(row, handler)| Some((row, handler?)))
        }
    };
}
with_operations!(bind_rows);
