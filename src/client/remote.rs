//! Makes HTTP calls to a server, and classifies their failures.
//!
//! The kind of [`CallFailure`] tells a caller whether the server may have carried the request out,
//! and so whether it is safe to try again. A streamed reply has one JSON value on each line.

use std::future::ready;
use std::io;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures::StreamExt;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::error::Kind;
use crate::ops::{CallFailure, Listed, Operation, table};
use crate::protocol::api::address;
use crate::protocol::api::operations::{OperationRow, Reach};
use crate::protocol::api::queries::{Confirmation, Frame};
use crate::protocol::api::wire::{self, Identity, Post};
use crate::protocol::text;
use crate::{Error, Result, runtime};

const LOOPBACK_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const NETWORK_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A post to a server on this machine gives up sooner than other requests. If the server is frozen,
/// a command with no token can append the post to the file itself.
const LOCAL_POST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long other requests wait for their reply, and a stream for its next line. A quiet stream
/// does not time out, because the server sends heartbeats more often than this.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
/// A server ends a wait by itself at the caller's deadline. It has this long to say so.
const DEADLINE_GRACE: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;

/// How much of a failure's cause is quoted in the error.
const MAX_CAUSE_LENGTH: usize = 300;

/// A server's address, and the token for it.
pub struct Remote {
    base_url: String,
    token: String,
    is_loopback: bool,
    /// When the caller's own timeout passes.
    deadline: Option<Instant>,
    http: OnceLock<reqwest::Client>,
    runtime: OnceLock<Result<Runtime>>,
}

impl Remote {
    /// For the address that this home's server has published.
    pub fn trusted(base_url: String, token: String, deadline: Option<Instant>) -> Self {
        Self {
            base_url,
            token,
            is_loopback: true,
            deadline,
            http: OnceLock::new(),
            runtime: OnceLock::new(),
        }
    }

    /// For the address in `DESK_API`. Fails unless the token may be sent there.
    pub fn named(
        api: &str,
        token: &str,
        allows_plaintext: bool,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let url = parse_api_url(api)?;
        let is_loopback = address::is_loopback(url.host_str().unwrap_or_default());
        if !is_loopback && url.scheme() == "http" && !allows_plaintext {
            return Err(address::plaintext_refusal(
                "the token",
                url.as_str(),
                "https://",
            ));
        }

        let base_url = url.as_str().trim_end_matches('/');
        Ok(Self {
            is_loopback,
            ..Self::trusted(base_url.into(), token.into(), deadline)
        })
    }

    pub fn url(&self) -> &str {
        &self.base_url
    }

    /// Shortens a wait, so that it ends soon after the caller's deadline.
    fn limit(&self, longest: Duration) -> Duration {
        let Some(deadline) = self.deadline else {
            return longest;
        };
        let left = deadline.saturating_duration_since(Instant::now());
        longest.min(left.saturating_add(DEADLINE_GRACE))
    }

    /// Sends an operation once, with no retry.
    pub fn call_once<O>(&self, operation: &O, identity: &Identity) -> Result<O::Reply, CallFailure>
    where
        O: Operation<Reply: DeserializeOwned> + Listed + Serialize,
    {
        let reply = self.call(O::ROW, &table::encode(operation, identity)?)?;
        table::decode_reply(reply).map_err(|_| self.unrecognised_reply())
    }

    /// Sends an encoded operation once, and returns the encoded reply.
    pub fn call(&self, row: OperationRow, body: &Value) -> Result<Value, CallFailure> {
        // `membersOnly` limits the reply to the caller's own channels. A GET has no body to carry
        // that field, so such a request is sent as a POST.
        let request = if row.reach == Reach::Get && body.get("membersOnly").is_none() {
            self.request(Method::GET, &row.route())?
        } else {
            self.request(Method::POST, &row.route())?.json(body)
        };
        let limit = if row.name == Post::ROW.name && self.is_loopback {
            LOCAL_POST_TIMEOUT
        } else {
            REQUEST_TIMEOUT
        };
        self.exchange(request.timeout(self.limit(limit)))
    }

    /// Tells the server that the messages so far have been printed, and may be marked read.
    pub fn confirm(&self, confirmation: &Confirmation) -> Result<(), CallFailure> {
        let request = self.request(Method::POST, wire::route::CONFIRM)?;
        self.exchange(
            request
                .json(confirmation)
                .timeout(self.limit(REQUEST_TIMEOUT)),
        )?;
        Ok(())
    }

    pub fn upload(&self, route: &str, bytes: Vec<u8>) -> Result<Value, CallFailure> {
        let request = self.request(Method::POST, route)?;
        self.exchange(request.body(bytes).timeout(UPLOAD_TIMEOUT))
    }

    /// Fetches a file, and passes its bytes to `write` as they come.
    pub fn download(
        &self,
        route: &str,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(), CallFailure> {
        let request = self.request(Method::GET, route)?;
        self.runtime()?.block_on(async {
            let mut response = self.unless_silent(self.send(request)).await??;
            loop {
                match self.unless_silent(response.chunk()).await? {
                    Ok(Some(bytes)) => write(&bytes)?,
                    Ok(None) => return Ok(()),
                    Err(error) => return Err(self.transport_failure(&error)),
                }
            }
        })
    }

    /// Waits for one step of a reply, and fails if the server takes too long over it.
    async fn unless_silent<T>(&self, step: impl Future<Output = T>) -> Result<T, CallFailure> {
        timeout(self.limit(REQUEST_TIMEOUT), step)
            .await
            .map_err(|_| CallFailure::Unanswered(self.no_answer("it is silent")))
    }

    /// Sends a request, and calls `handle` with each frame of the reply until it returns `Break`. A
    /// reply that ends before then counts as a lost connection.
    pub fn for_each_frame(
        &self,
        route: &str,
        body: &impl Serialize,
        mut handle: impl FnMut(Frame) -> Result<ControlFlow<()>, CallFailure>,
    ) -> Result<(), CallFailure> {
        let request = self.request(Method::POST, route)?.json(body);
        let runtime = self.runtime()?;
        let response = runtime.block_on(self.unless_silent(self.send(request)))??;

        let mut lines = lines(response);
        while let Some(frame) =
            runtime.block_on(next_item(&mut lines, || self.limit(REQUEST_TIMEOUT)))
        {
            if handle(frame)?.is_break() {
                return Ok(());
            }
        }
        Err(CallFailure::Broken(
            self.no_answer("the connection was lost"),
        ))
    }

    /// Sends a request, and then passes each item of the reply to `sender` in the background.
    pub async fn stream<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &str,
        body: &impl Serialize,
        sender: UnboundedSender<T>,
    ) -> Result<(), CallFailure> {
        let request = self.request(Method::POST, route)?.json(body);
        let response = self.send(request).await?;
        tokio::spawn(forward_items(response, sender));
        Ok(())
    }

    /// The failure for a reply that no desk server would give.
    pub fn unrecognised_reply(&self) -> CallFailure {
        CallFailure::Unanswered(self.no_answer("something else answered"))
    }

    fn runtime(&self) -> Result<&Runtime, CallFailure> {
        match self.runtime.get_or_init(runtime::new) {
            Ok(runtime) => Ok(runtime),
            Err(error) => Err(CallFailure::Unreachable(error.clone())),
        }
    }

    fn http(&self) -> Result<&reqwest::Client, CallFailure> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        let http = self
            .build_http()
            .map_err(|error| self.transport_failure(&error))?;
        Ok(self.http.get_or_init(|| http))
    }

    fn build_http(&self) -> reqwest::Result<reqwest::Client> {
        runtime::choose_tls();
        let connect_timeout = if self.is_loopback {
            LOOPBACK_CONNECT_TIMEOUT
        } else {
            NETWORK_CONNECT_TIMEOUT
        };
        let builder = reqwest::Client::builder()
            // A redirect would hand the token to someone else.
            .redirect(redirect::Policy::none())
            .connect_timeout(connect_timeout);

        if !self.base_url.starts_with("https:") {
            // Over plain http, a proxy would see the token, so none is used. Plain http needs no
            // root certificates either, and loading them takes longer than a whole post.
            builder.no_proxy().tls_certs_only([]).build()
        } else if self.is_loopback {
            builder.no_proxy().build()
        } else {
            builder.build()
        }
    }

    fn request(&self, method: Method, route: &str) -> Result<RequestBuilder, CallFailure> {
        let url = format!("{}{route}", self.base_url);
        Ok(self.http()?.request(method, url).bearer_auth(&self.token))
    }

    /// Sends a request, and waits for its whole JSON reply.
    fn exchange(&self, request: RequestBuilder) -> Result<Value, CallFailure> {
        let body = self.runtime()?.block_on(async {
            let response = self.send(request).await?;
            self.read_body(response).await
        })?;
        match serde_json::from_slice::<Value>(&body) {
            Ok(reply) if reply["ok"] == true => Ok(reply),
            _ => Err(self.unrecognised_reply()),
        }
    }

    /// Returns the response if its status is a success.
    async fn send(&self, request: RequestBuilder) -> Result<Response, CallFailure> {
        let response = request
            .send()
            .await
            .map_err(|error| self.transport_failure(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = self.read_body(response).await?;
        Err(self.status_failure(status, &body))
    }

    /// Reads the body, but stops once it is longer than `MAX_REPLY_BYTES`.
    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, CallFailure> {
        let mut body = Vec::new();
        while body.len() <= MAX_REPLY_BYTES {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(error) => return Err(self.transport_failure(&error)),
            }
        }
        Ok(body)
    }

    /// The failure for a response whose status is an error.
    fn status_failure(&self, status: StatusCode, body: &[u8]) -> CallFailure {
        let url = &self.base_url;
        match serde_json::from_slice::<wire::Failure>(body) {
            Ok(refusal) if refusal.error == wire::route::UNKNOWN => {
                let problem = format!(
                    "the server at {url} does not know this request, so it may be of an older release"
                );
                let hint = "on its machine, upgrade desk and run desk serve --restart";
                CallFailure::Refused(Error::failed(problem).hint(hint))
            }
            Ok(refusal) => CallFailure::Refused(refusal.into()),
            Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => {
                let problem = format!("a proxy at {url} refuses a request of this size");
                let hint = "raise its limit to 25 MiB";
                CallFailure::Refused(Error::new(Kind::TooLarge, problem).hint(hint))
            }
            Err(_) => {
                let cause = format!("something else answered {status}");
                CallFailure::Unanswered(self.no_answer(&cause))
            }
        }
    }

    /// Classifies an error of the HTTP library. The request is known not to have reached the server
    /// only if it could not be built, or no connection was made.
    fn transport_failure(&self, error: &reqwest::Error) -> CallFailure {
        let no_answer = self.no_answer(&root_cause(error));
        if error.is_connect() || error.is_builder() {
            CallFailure::Unreachable(no_answer)
        } else {
            CallFailure::Unanswered(no_answer)
        }
    }

    fn no_answer(&self, cause: &str) -> Error {
        let cause = text::excerpt(cause, MAX_CAUSE_LENGTH);
        // The TLS library's errors reach us only as text.
        let hint = if cause.contains("certificate") {
            "to trust a certificate authority of your own, name its file in SSL_CERT_FILE"
        } else {
            "check that desk serve is running, and that this process may open sockets"
        };
        let problem = format!("no desk server answers at {}: {cause}", self.base_url);
        Error::new(Kind::NoServer, problem).hint(hint)
    }
}

fn parse_api_url(api: &str) -> Result<Url> {
    if let Ok(url) = Url::parse(api.trim())
        && matches!(url.scheme(), "http" | "https")
        && url.password().is_none()
    {
        return Ok(url);
    }
    Err(Error::usage(
        "DESK_API is not an address such as https://desk.example.com",
    ))
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The lines of a reply, as they come. They end at the first error.
fn lines(response: Response) -> impl futures::Stream<Item = String> + Send + Unpin {
    let chunks = futures::stream::try_unfold(response, async |mut response| {
        let chunk = response.chunk().await.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, response)))
    });
    let lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new())
        .take_while(|line| ready(line.is_ok()))
        .filter_map(|line| ready(line.ok()));
    Box::pin(lines)
}

/// Parses the next item. Returns `None` when the lines end, or none comes within `idle_timeout`.
async fn next_item<T: DeserializeOwned>(
    lines: &mut (impl futures::Stream<Item = String> + Unpin),
    idle_timeout: impl Fn() -> Duration,
) -> Option<T> {
    while let Ok(Some(line)) = timeout(idle_timeout(), lines.next()).await {
        // Other lines are skipped: a heartbeat is an empty line, and a newer server may send kinds
        // of line that we do not know.
        if let Ok(item) = serde_json::from_str(&line) {
            return Some(item);
        }
    }
    None
}

/// Passes on each item of a reply, and hangs up as soon as the receiver is dropped.
async fn forward_items<T: DeserializeOwned>(response: Response, sender: UnboundedSender<T>) {
    let mut lines = lines(response);
    loop {
        let item = tokio::select! {
            item = next_item(&mut lines, || Duration::MAX) => item,
            () = sender.closed() => return,
        };
        let Some(item) = item else { return };
        if sender.send(item).is_err() {
            return;
        }
    }
}
