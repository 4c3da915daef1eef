//! HTTP calls to a server.

use std::error::Error as _;
use std::future::ready;
use std::io;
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
use crate::ops::{CallFailure, Listed};
use crate::protocol::api::address;
use crate::protocol::api::operations::{OperationRow, Reach};
use crate::protocol::api::queries::{Confirmation, Frame};
use crate::protocol::api::wire::{self, Post};
use crate::protocol::text;
use crate::{Error, Result, runtime};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const FAR_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A post has the files to fall back on, so it does not wait long for a frozen server.
const POST_TIMEOUT: Duration = Duration::from_secs(5);
/// Other requests wait this long. A stream's heartbeat comes well within it.
const OTHER_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;

/// Retries last until a killed server's successor has waited out the lease.
const RETRY_FOR: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Repeats a call for a few seconds while the server is away. The call must be safe to repeat.
pub fn retry<T>(mut call: impl FnMut() -> Result<T, CallFailure>) -> Result<T, CallFailure> {
    let mut outage = None;
    let mut is_repeat = false;
    loop {
        let started = Instant::now();
        let error = match call() {
            Err(CallFailure::Unreachable(error)) => error,
            Err(CallFailure::Unanswered(error)) => {
                is_repeat = true;
                error
            }
            // If the stream had been running for long, this is a new outage, and the time starts
            // again.
            Err(CallFailure::Broken(error)) => {
                is_repeat = true;
                outage.take_if(|_| started.elapsed() > RETRY_FOR);
                error
            }
            Err(CallFailure::Refused(error)) if is_repeat => {
                return Err(CallFailure::RefusedRepeat(error));
            }
            settled => return settled,
        };
        if outage.get_or_insert_with(Instant::now).elapsed() > RETRY_FOR {
            return Err(if is_repeat {
                CallFailure::Unanswered(error)
            } else {
                CallFailure::Unreachable(error)
            });
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

pub struct Remote {
    base: String,
    token: String,
    is_far: bool,
    client: OnceLock<reqwest::Client>,
    runtime: OnceLock<Result<Runtime>>,
}

/// The lines of a reply, as they come. They end at the first error.
fn lines(response: Response) -> impl futures::Stream<Item = String> + Send + Unpin {
    let chunks = futures::stream::try_unfold(response, async |mut response| {
        let chunk = response.chunk().await.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, response)))
    });
    let lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new());
    Box::pin(
        lines
            .take_while(|line| ready(line.is_ok()))
            .filter_map(|line| ready(line.ok())),
    )
}

/// `None` when there are no more, or none comes in time. A heartbeat is an empty line, and a newer
/// server may send kinds of line that we do not know.
async fn next_item<T: DeserializeOwned>(
    lines: &mut (impl futures::Stream<Item = String> + Unpin),
    patience: Duration,
) -> Option<T> {
    loop {
        let line = timeout(patience, lines.next()).await.ok()??;
        if let Ok(item) = serde_json::from_str(&line) {
            return Some(item);
        }
    }
}

impl Remote {
    /// Connects to the address that this home's server has published.
    pub fn trusted(base: String, token: String) -> Self {
        Self {
            base,
            token,
            is_far: false,
            client: OnceLock::new(),
            runtime: OnceLock::new(),
        }
    }

    /// Connects to the address in `DESK_API`, after checking that the token may be sent there.
    pub fn named(api: &str, token: String, allows_plaintext: bool) -> Result<Self> {
        let url = Url::parse(api.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none());
        let url = url.ok_or_else(|| {
            Error::usage("DESK_API is not an address such as https://desk.example.com")
        })?;
        let is_far = !address::is_loopback(url.host_str().unwrap_or_default());
        let token = token.trim();
        if is_far && url.scheme() == "http" && !allows_plaintext {
            return Err(address::in_clear("the token", url.as_str(), "https://"));
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::usage(
                "DESK_TOKEN is no token: it has spaces or other characters in it",
            ));
        }
        Ok(Self {
            is_far,
            ..Self::trusted(url.as_str().trim_end_matches('/').into(), token.into())
        })
    }

    fn block_on<T>(
        &self,
        work: impl Future<Output = Result<T, CallFailure>>,
    ) -> Result<T, CallFailure> {
        self.runtime
            .get_or_init(runtime::new)
            .as_ref()
            .map_err(|error| CallFailure::Unreachable(error.clone()))?
            .block_on(work)
    }

    fn exchange(&self, request: RequestBuilder) -> Result<Value, CallFailure> {
        let reply = self.block_on(async { self.whole(self.send(request).await?).await })?;
        let reply: Value = serde_json::from_slice(&reply).map_err(|_| self.stranger())?;
        if reply["ok"] == true {
            Ok(reply)
        } else {
            Err(self.stranger())
        }
    }

    /// The failure for a reply that no desk server would give.
    pub fn stranger(&self) -> CallFailure {
        CallFailure::Unanswered(self.silence("something else answered"))
    }

    pub fn call(&self, row: OperationRow, request: &Value) -> Result<Value, CallFailure> {
        let is_local_post = row.name == Post::ROW.name && !self.is_far;
        let call = match row.reach {
            // A GET has no body in which to say that the caller keeps to its own channels.
            Reach::Get if request.get("membersOnly").is_none() => {
                self.request(Method::GET, &row.route())?
            }
            _ => self.request(Method::POST, &row.route())?.json(request),
        };
        self.exchange(call.timeout(if is_local_post {
            POST_TIMEOUT
        } else {
            OTHER_TIMEOUT
        }))
    }

    pub fn confirm(&self, confirmation: &Confirmation) -> Result<(), CallFailure> {
        let call = self
            .request(Method::POST, wire::route::CONFIRM)?
            .json(confirmation);
        self.exchange(call.timeout(OTHER_TIMEOUT)).map(drop)
    }

    pub fn upload(&self, route: &str, bytes: Vec<u8>) -> Result<Value, CallFailure> {
        self.exchange(
            self.request(Method::POST, route)?
                .body(bytes)
                .timeout(UPLOAD_TIMEOUT),
        )
    }

    /// Hands over each frame of the reply, until `take` says that it was the last.
    pub fn frames(
        &self,
        route: &str,
        request: &impl Serialize,
        mut take: impl FnMut(Frame) -> Result<bool, CallFailure>,
    ) -> Result<(), CallFailure> {
        let lost = |why| CallFailure::Broken(self.silence(why));
        let call = self.request(Method::POST, route)?.json(request);
        let silent = |_| CallFailure::Unanswered(self.silence("it is silent"));
        let response = self.block_on(async {
            timeout(OTHER_TIMEOUT, self.send(call))
                .await
                .map_err(silent)?
        })?;
        let mut lines = lines(response);
        while !take(self.block_on(async {
            next_item(&mut lines, OTHER_TIMEOUT)
                .await
                .ok_or_else(|| lost("the connection was lost"))
        })?)? {}
        Ok(())
    }

    /// Passes on each line of the reply as it comes. Hangs up when nobody listens any more.
    pub async fn stream<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &str,
        request: &impl Serialize,
        listener: UnboundedSender<T>,
    ) -> Result<(), CallFailure> {
        let response = self
            .send(self.request(Method::POST, route)?.json(request))
            .await?;
        let mut lines = lines(response);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    item = next_item(&mut lines, Duration::MAX) => if item.is_none_or(|item| listener.send(item).is_err()) { return },
                    () = listener.closed() => return,
                }
            }
        });
        Ok(())
    }

    fn silence(&self, cause: &str) -> Error {
        let cause = text::excerpt(cause, 300);
        let remedy = if cause.contains("certificate") {
            "to trust a certificate authority of your own, name its file in SSL_CERT_FILE"
        } else {
            "check that desk serve is running, and that this process may open sockets"
        };
        Error::new(
            Kind::NoServer,
            format!("no desk server answers at {}: {cause}", self.base),
        )
        .hint(remedy)
    }

    fn failure(&self, error: &reqwest::Error) -> CallFailure {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let silence = self.silence(&root.map_or_else(|| error.to_string(), ToString::to_string));
        if error.is_connect() || error.is_builder() {
            CallFailure::Unreachable(silence)
        } else {
            CallFailure::Unanswered(silence)
        }
    }

    fn connect(&self) -> reqwest::Result<reqwest::Client> {
        runtime::choose_tls();
        // A redirect would hand the token to someone else.
        let client = reqwest::Client::builder().redirect(redirect::Policy::none());
        let client = client.connect_timeout(if self.is_far {
            FAR_CONNECT_TIMEOUT
        } else {
            CONNECT_TIMEOUT
        });
        match (self.base.starts_with("https:"), self.is_far) {
            (true, true) => client.build(),
            (true, false) => client.no_proxy().build(),
            // Over plain http, a proxy would see the token. Certificates are not loaded either, since
            // that takes longer than a post.
            (false, _) => client.no_proxy().tls_certs_only([]).build(),
        }
    }

    fn request(&self, method: Method, route: &str) -> Result<RequestBuilder, CallFailure> {
        let client = self
            .client
            .get()
            .cloned()
            .map_or_else(|| self.connect(), Ok)
            .map_err(|error| self.failure(&error))?;
        Ok(self
            .client
            .get_or_init(|| client)
            .request(method, format!("{}{route}", self.base))
            .bearer_auth(&self.token))
    }

    /// Returns the response if its status is a success.
    async fn send(&self, request: RequestBuilder) -> Result<Response, CallFailure> {
        let response = request.send().await.map_err(|error| self.failure(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(
            match serde_json::from_slice::<wire::Failure>(&self.whole(response).await?) {
                Ok(refusal) if refusal.error == wire::route::UNKNOWN => {
                    let problem = format!(
                        "the server at {} does not know this request, so it may be of an older release",
                        self.base
                    );
                    let remedy = "on its machine, upgrade desk and run desk serve --restart";
                    CallFailure::Refused(Error::failed(problem).hint(remedy))
                }
                Ok(refusal) => CallFailure::Refused(refusal.into()),
                Err(_) if status == StatusCode::PAYLOAD_TOO_LARGE => {
                    let error = Error::new(
                        Kind::TooLarge,
                        format!("a proxy at {} refuses a request of this size", self.base),
                    );
                    CallFailure::Refused(error.hint("raise its limit to 25 MiB"))
                }
                Err(_) => CallFailure::Unanswered(
                    self.silence(&format!("something else answered {status}")),
                ),
            },
        )
    }

    async fn whole(&self, mut response: Response) -> Result<Vec<u8>, CallFailure> {
        let mut reply = Vec::new();
        while reply.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = response
                .chunk()
                .await
                .map_err(|error| self.failure(&error))?
        {
            reply.extend_from_slice(&chunk);
        }
        Ok(reply)
    }
}
