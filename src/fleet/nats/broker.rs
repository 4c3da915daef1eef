//! The connection to NATS, and the operations on its stream that desk uses.

use std::error::Error as _;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, RawMessageError, RawMessageErrorKind};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectOptions, Event, HeaderMap, ServerAddr};
use futures::StreamExt;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, watch};

use crate::fleet::host::cut_off;
use crate::protocol::{ChannelName, text};
use crate::store::{Credentials, Fleet};
use crate::{Error, Result, runtime};

const STREAM: &str = "DESK";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const RECONNECT_BACKOFF: Duration = Duration::from_millis(200);
/// How often the connection and the consumer are checked for signs of life.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long an unused consumer is kept. It is created again when its host comes back.
const CONSUMER_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long the consumer of a scan is kept, should its host be killed.
const SCAN_LIFETIME: Duration = Duration::from_secs(60);
/// How many batches a link fetches and applies together.
pub const BATCHES_AT_ONCE: usize = 16;

/// The last position of a subject that has no message. The stream counts its positions from 1.
pub const NO_POSITION: u64 = 0;

pub struct Broker {
    pub fleet: Arc<Fleet>,
    client: OnceCell<Client>,
    /// Counts the times that the connection was lost. A link watches this, so that it stops waiting
    /// for a reply that can no longer come.
    pub losses: watch::Sender<u64>,
}

/// Turns an error of the NATS library into "this host is cut off", after which a link reconnects.
pub fn failed(cause: impl std::error::Error) -> Error {
    // The library's error names its own option, which would mean nothing to the user.
    let cause = cause.to_string().replace("require_tls(true)", "tls://");
    cut_off(&text::excerpt(&cause, 300))
}

/// Returns the subject of a channel's batches.
pub fn log_subject(channel: &ChannelName) -> String {
    format!("desk.{channel}.log")
}

/// Returns the subject of what stands in for an erased batch. With `*`, it matches all of those.
pub fn replacement_subject(channel: &ChannelName, position: impl Display) -> String {
    format!("desk.{channel}.replaced.{position}")
}

/// Returns the subject for one key of a channel, or for one conversation's conditional posts.
pub fn claim_subject(channel: &ChannelName, kind: &str, about: &str) -> String {
    format!(
        "desk.{channel}.{kind}.{:016x}",
        text::digest(about.as_bytes())
    )
}

/// Has a consumer start with the first message after this position.
pub fn after_position(position: u64) -> DeliverPolicy {
    DeliverPolicy::ByStartSequence {
        start_sequence: position + 1,
    }
}

/// Returns the id that a message was published with, or an empty string if it has none.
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

/// Uses the user and password, or the token, that a server's address holds.
fn with_login(options: ConnectOptions, server: &ServerAddr) -> ConnectOptions {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    match (server.username(), server.password()) {
        (Some(user), Some(password)) => options.user_and_password(decode(user), decode(password)),
        (Some(token), None) => options.token(decode(token)),
        (None, _) => options,
    }
}

async fn with_credentials(
    mut options: ConnectOptions,
    credentials: Credentials,
) -> Result<ConnectOptions> {
    if let Some(path) = credentials.creds {
        options = options
            .credentials_file(&path)
            .await
            .map_err(|cause| Error::io("read", &path, cause))?;
    }
    if let Some(ca) = credentials.ca {
        options = options.add_root_certificates(ca);
    }
    if let Some(cert) = credentials.cert
        && let Some(key) = credentials.key
    {
        options = options.add_client_certificate(cert, key);
    }
    Ok(options)
}

fn drops_old_messages(config: &stream::Config) -> bool {
    let can_fill_up = config.max_bytes > 0 || config.max_messages > 0;
    let drops_when_full = can_fill_up && config.discard == stream::DiscardPolicy::Old;
    drops_when_full
        || !config.max_age.is_zero()
        || config.max_messages_per_subject > 0
        || config.retention != stream::RetentionPolicy::Limits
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

        let mut options = self.options(&servers);
        if let Some(first) = servers.first() {
            options = with_login(options, first);
        }
        options = with_credentials(options, self.fleet.credentials.clone()).await?;

        options.connect(&servers).await.map_err(|error| {
            let causes = std::iter::successors(error.source(), |&cause| cause.source());
            match causes.last() {
                Some(root_cause) => failed(root_cause),
                None => failed(&error),
            }
        })
    }

    fn options(&self, servers: &[ServerAddr]) -> ConnectOptions {
        let losses = self.losses.clone();
        ConnectOptions::new()
            .name(format!("desk {}", self.fleet.host))
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(HEARTBEAT)
            // Without this, a server that the cluster announces would be reached unencrypted.
            .require_tls(servers.iter().any(ServerAddr::tls_required))
            .reconnect_delay_callback(|attempts| {
                if attempts > 1 {
                    RECONNECT_BACKOFF
                } else {
                    Duration::ZERO
                }
            })
            .event_callback(move |event| {
                if event == Event::Disconnected {
                    losses.send_modify(|count| *count += 1);
                }
                async {}
            })
    }

    /// Returns the client. Once it has connected, it reconnects by itself.
    pub async fn client(&self) -> Result<Client> {
        let client = self.client.get_or_try_init(|| self.connect()).await?;
        if client.connection_state() != State::Connected {
            return Err(cut_off("the broker does not answer"));
        }
        Ok(client.clone())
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

        let config = &stream.cached_info().config;
        if drops_old_messages(config) {
            let error = Error::refused(format!(
                "the stream {STREAM} drops old messages, which a host that is away would miss"
            ));
            return Err(
                error.hint("remove its limits, or have it discard new messages when it is full")
            );
        }

        let mut max_payload = self.client().await?.server_info().max_payload;
        if let Ok(stream_limit) = usize::try_from(config.max_message_size)
            && stream_limit > 0
        {
            max_payload = max_payload.min(stream_limit);
        }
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
        let sent = self
            .context
            .send_publish(subject, message)
            .await
            .map_err(failed)?;
        let acknowledgement = sent.await.map_err(failed)?;
        Ok(acknowledgement.sequence)
    }

    /// Publishes only if the subject's last message is still the one at `last`. With
    /// [`NO_POSITION`], the subject must be empty. Returns the new stream position, or `None` if
    /// another message has come first.
    pub async fn publish_after(
        &self,
        subject: String,
        last: u64,
        payload: Vec<u8>,
    ) -> Result<Option<u64>> {
        let message = PublishMessage::build()
            .expected_last_subject_sequence(last)
            .payload(payload.into());
        let sent = self
            .context
            .send_publish(subject, message)
            .await
            .map_err(failed)?;
        match sent.await {
            Ok(acknowledgement) => Ok(Some(acknowledgement.sequence)),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
            Err(error) => Err(failed(error)),
        }
    }

    /// Like [`Self::publish_after`], with a value as JSON.
    pub async fn publish_json_after(
        &self,
        subject: &str,
        last: u64,
        value: &impl Serialize,
    ) -> Result<Option<u64>> {
        let payload =
            serde_json::to_vec(value).map_err(|cause| Error::failed(cause.to_string()))?;
        self.publish_after(subject.into(), last, payload).await
    }

    pub async fn last(&self, subject: &str) -> Result<Option<StreamMessage>> {
        unless_missing(self.stream.get_last_raw_message_by_subject(subject).await)
    }

    /// Returns the stream position of a subject's last message, or [`NO_POSITION`].
    pub async fn last_position(&self, subject: &str) -> Result<u64> {
        let last = self.last(subject).await?;
        Ok(last.map_or(NO_POSITION, |last| last.sequence))
    }

    /// Returns [`Self::last_position`], and the value of that message if it is a valid `T`.
    pub async fn last_json<T: DeserializeOwned>(&self, subject: &str) -> Result<(u64, Option<T>)> {
        let Some(last) = self.last(subject).await? else {
            return Ok((NO_POSITION, None));
        };
        Ok((last.sequence, serde_json::from_slice(&last.payload).ok()))
    }

    pub async fn at(&self, position: u64) -> Result<Option<StreamMessage>> {
        unless_missing(self.stream.get_raw_message(position).await)
    }

    pub fn forbids_deleting(&self) -> bool {
        self.stream.cached_info().config.deny_delete
    }

    /// Removes a message, and has the broker overwrite its bytes. One that is gone already is fine.
    pub async fn erase(&self, position: u64) -> Result<()> {
        let Err(error) = self.stream.delete_message(position).await else {
            return Ok(());
        };
        match self.at(position).await? {
            Some(_) => Err(failed(error)),
            None => Ok(()),
        }
    }

    /// Erases a subject's earlier messages, with any that a killed host has left.
    pub async fn erase_all_but_last(&self, subject: &str) -> Result<()> {
        loop {
            let first = self
                .stream
                .get_first_raw_message_by_subject(subject, 1)
                .await;
            let Some(first) = unless_missing(first)? else {
                return Ok(());
            };
            if first.sequence >= self.last_position(subject).await? {
                return Ok(());
            }
            self.erase(first.sequence).await?;
        }
    }

    /// Visits a subject's messages in order, from `start` to the last one that it has now.
    pub async fn scan(
        &self,
        subject: &str,
        start: DeliverPolicy,
        mut visit: impl FnMut(&jetstream::Message) -> Result<()>,
    ) -> Result<()> {
        let end = self.last_position(subject).await?;
        let config = pull::Config {
            filter_subject: subject.into(),
            deliver_policy: start,
            ack_policy: AckPolicy::All,
            inactive_threshold: SCAN_LIFETIME,
            ..Default::default()
        };
        let consumer = self.stream.create_consumer(config).await.map_err(failed)?;
        let info = consumer.cached_info();

        if info.num_pending > 0 {
            let mut messages = pull_messages(&consumer).await?;
            // The last message may be erased meanwhile, but only once a later one is there.
            let mut position = NO_POSITION;
            while position < end {
                let next = tokio::time::timeout(REQUEST_TIMEOUT, messages.next()).await;
                let Ok(Some(message)) = next else {
                    return Err(cut_off("the broker does not answer"));
                };
                let message = message.map_err(failed)?;
                position = message
                    .info()
                    .map_err(|cause| failed(&*cause))?
                    .stream_sequence;
                visit(&message)?;
                message.ack().await.map_err(|cause| failed(&*cause))?;
            }
        }
        // If this fails, the consumer expires by itself.
        let _ = self.stream.delete_consumer(&info.name).await;
        Ok(())
    }

    /// Returns a subject's messages that lie after the position `after`, as they arrive.
    ///
    /// The consumer is created anew each time. If the last server was killed with messages in
    /// flight, its consumer would redeliver those only later, and out of order.
    pub async fn follow(&self, name: String, subject: String, after: u64) -> Result<pull::Stream> {
        // No consumer exists the first time. Any other failure shows in the next step.
        let _ = self.stream.delete_consumer(&name).await;
        let config = pull::Config {
            durable_name: Some(name),
            filter_subject: subject,
            deliver_policy: after_position(after),
            ack_policy: AckPolicy::All,
            inactive_threshold: CONSUMER_LIFETIME,
            ..Default::default()
        };
        let consumer = self.stream.create_consumer(config).await.map_err(failed)?;
        pull_messages(&consumer).await
    }
}

async fn pull_messages(consumer: &PullConsumer) -> Result<pull::Stream> {
    consumer
        .stream()
        .max_messages_per_batch(BATCHES_AT_ONCE)
        .heartbeat(HEARTBEAT)
        .expires(6 * HEARTBEAT)
        .messages()
        .await
        .map_err(failed)
}
