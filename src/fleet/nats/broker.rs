//! All that we ask of NATS.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectOptions, Event, HeaderMap, ServerAddr};
use percent_encoding::percent_decode_str;
use tokio::sync::{OnceCell, watch};

use crate::fleet::host::cut_off;
use crate::protocol::{ChannelName, text};
use crate::store::{Credentials, Fleet};
use crate::{Error, Result, runtime};

const STREAM: &str = "DESK";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long an unused consumer is kept. It is created again when its host comes back.
const ABANDONED: Duration = Duration::from_secs(7 * 24 * 3600);
pub const PARCELS_AT_ONCE: usize = 16;

pub struct Broker {
    pub fleet: Arc<Fleet>,
    client: OnceCell<Client>,
    /// Counts the times that the connection was lost.
    pub losses: watch::Sender<u64>,
}

pub fn failed(cause: impl std::error::Error) -> Error {
    // The library's error names its own option, which would mean nothing to the user.
    cut_off(&text::excerpt(
        &cause.to_string().replace("require_tls(true)", "tls://"),
        300,
    ))
}

pub fn log_subject(channel: &ChannelName) -> String {
    format!("desk.{channel}.log")
}

/// Returns the subject for one key of a channel, or for one conversation's conditional posts.
pub fn claim_subject(channel: &ChannelName, kind: &str, about: &str) -> String {
    format!(
        "desk.{channel}.{kind}.{:016x}",
        text::digest(about.as_bytes())
    )
}

pub fn id_in(headers: Option<&HeaderMap>) -> String {
    headers
        .and_then(|headers| headers.get(NATS_MESSAGE_ID))
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn unless_missing(found: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
    match found {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        found => found.map(Some).map_err(failed),
    }
}

impl Broker {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self {
            fleet,
            client: OnceCell::new(),
            losses: watch::Sender::new(0),
        }
    }

    async fn connect(&self) -> Result<Client> {
        runtime::choose_tls();
        let servers = self
            .fleet
            .servers
            .iter()
            .map(|url| url.parse())
            .collect::<Result<Vec<ServerAddr>, _>>()
            .map_err(failed)?;
        let losses = self.losses.clone();
        let mut options = ConnectOptions::new()
            .name(format!("desk {}", self.fleet.host))
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(HEARTBEAT)
            // Without this, a server that the cluster announces would be reached unencrypted.
            .require_tls(servers.iter().any(ServerAddr::tls_required))
            .reconnect_delay_callback(|attempts| {
                if attempts > 1 {
                    RECONNECT_PAUSE
                } else {
                    Duration::ZERO
                }
            })
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    losses.send_modify(|count| *count += 1);
                }
                async {}
            });
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        match servers
            .first()
            .map(|first| (first.username(), first.password()))
        {
            Some((Some(user), Some(password))) => {
                options = options.user_and_password(decoded(user), decoded(password));
            }
            Some((Some(token), None)) => options = options.token(decoded(token)),
            _ => {}
        }
        let Credentials {
            creds,
            ca,
            cert,
            key,
        } = self.fleet.credentials.clone();
        if let Some(path) = creds {
            options = options
                .credentials_file(&path)
                .await
                .map_err(|cause| Error::io("read", &path, cause))?;
        }
        options = ca
            .into_iter()
            .fold(options, ConnectOptions::add_root_certificates);
        options = cert
            .zip(key)
            .into_iter()
            .fold(options, |options, (cert, key)| {
                options.add_client_certificate(cert, key)
            });
        options.connect(&servers).await.map_err(|error| {
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            root.map_or_else(|| failed(&error), failed)
        })
    }

    /// Returns the client. Once it has connected, it reconnects by itself.
    pub async fn client(&self) -> Result<Client> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        (client.connection_state() == State::Connected)
            .then(|| client.clone())
            .ok_or_else(|| cut_off("the broker does not answer"))
    }

    async fn context(&self) -> Result<Context> {
        let mut context = jetstream::new(self.client().await?);
        context.set_timeout(REQUEST_TIMEOUT);
        Ok(context)
    }

    /// Opens or creates the stream. An existing stream stays as its operator set it up.
    pub async fn stream(&self) -> Result<JetStream> {
        let config = stream::Config {
            name: STREAM.into(),
            subjects: vec!["desk.>".into()],
            ..Default::default()
        };
        let context = self.context().await?;
        let stream = context.get_or_create_stream(config).await.map_err(failed)?;
        let stream::Config {
            max_age,
            max_bytes,
            max_messages,
            max_messages_per_subject,
            retention,
            discard,
            ..
        } = &stream.cached_info().config;
        let drops_when_full =
            *max_bytes.max(max_messages) > 0 && *discard == stream::DiscardPolicy::Old;
        if drops_when_full
            || !max_age.is_zero()
            || *max_messages_per_subject > 0
            || *retention != stream::RetentionPolicy::Limits
        {
            let error = Error::refused(format!(
                "the stream {STREAM} drops old messages, which a host that is away would miss"
            ));
            return Err(
                error.hint("remove its limits, or have it discard new messages when it is full")
            );
        }
        let of_stream = usize::try_from(stream.cached_info().config.max_message_size)
            .ok()
            .filter(|it| *it > 0);
        let max_payload = self
            .client()
            .await?
            .server_info()
            .max_payload
            .min(of_stream.unwrap_or(usize::MAX));
        Ok(JetStream {
            stream,
            context,
            max_payload,
        })
    }
}

pub struct JetStream {
    context: Context,
    stream: stream::Stream,
    /// The size of the largest message that the broker takes.
    pub max_payload: usize,
}

impl JetStream {
    /// Publishes a payload, and returns its stream position. A repeated id is stored once.
    pub async fn publish(&self, subject: String, id: &str, payload: Vec<u8>) -> Result<u64> {
        let message = PublishMessage::build()
            .message_id(id)
            .payload(payload.into());
        Ok(self
            .context
            .send_publish(subject, message)
            .await
            .map_err(failed)?
            .await
            .map_err(failed)?
            .sequence)
    }

    /// Publishes only if the subject's last message is still the one at `last` (0 for none).
    pub async fn publish_after(
        &self,
        subject: String,
        last: u64,
        payload: Vec<u8>,
    ) -> Result<Option<u64>> {
        let message = PublishMessage::build()
            .expected_last_subject_sequence(last)
            .payload(payload.into());
        match self
            .context
            .send_publish(subject, message)
            .await
            .map_err(failed)?
            .await
        {
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            stored => Ok(Some(stored.map_err(failed)?.sequence)),
        }
    }

    pub async fn last(&self, subject: &str) -> Result<Option<StreamMessage>> {
        unless_missing(self.stream.get_last_raw_message_by_subject(subject).await)
    }

    pub async fn id_at(&self, sequence: u64) -> Result<Option<String>> {
        Ok(unless_missing(self.stream.get_raw_message(sequence).await)?
            .map(|message| id_in(Some(&message.headers))))
    }

    /// Recreates the consumer at the home's position. The old consumer would redeliver what was in
    /// flight at a kill only later, and out of order.
    pub async fn follow(&self, name: String, subject: String, after: u64) -> Result<pull::Stream> {
        // No consumer exists the first time. Any other failure shows in the next step.
        let _ = self.stream.delete_consumer(&name).await;
        let config = pull::Config {
            durable_name: Some(name),
            filter_subject: subject,
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: after + 1,
            },
            ack_policy: AckPolicy::All,
            inactive_threshold: ABANDONED,
            ..Default::default()
        };
        let consumer = self.stream.create_consumer(config).await.map_err(failed)?;
        consumer
            .stream()
            .max_messages_per_batch(PARCELS_AT_ONCE)
            .heartbeat(HEARTBEAT)
            .expires(6 * HEARTBEAT)
            .messages()
            .await
            .map_err(failed)
    }
}
