//! One HTTP call to a server.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Method, Response, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;

use crate::error::Kind;
use crate::protocol::{text, wire};
use crate::{Error, Result, runtime};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A post has the files to fall back on, so it does not wait long for a frozen server.
const POST_TIMEOUT: Duration = Duration::from_secs(5);
const OTHER_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Debug)]
pub enum Failure {
    /// The server said no.
    Refused(Error),
    /// The request never left.
    Unreachable(Error),
    /// The request may have been carried out.
    Unanswered(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (Failure::Refused(error) | Failure::Unreachable(error) | Failure::Unanswered(error)) =
            failure;
        error
    }
}

pub struct Remote {
    base: String,
    token: String,
}

impl Remote {
    /// For an address that our own server published.
    pub fn trusted(base: String, token: String) -> Self {
        Self { base, token }
    }

    /// For an address that the user gave.
    pub fn named(api: &str, token: String) -> Result<Self> {
        let shown = text::excerpt(api, 200);
        let url = Url::parse(api).ok().filter(|url| url.scheme() == "http");
        let url = url
            .ok_or_else(|| Error::usage(format!("DESK_API is not an http:// address: {shown}")))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host != "localhost" && !host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        {
            return Err(Error::refused(format!(
                "the token would cross the network in clear to {shown}"
            ))
            .hint("forward the server's port to this machine, for example with ssh -L"));
        }
        Ok(Self::trusted(url.as_str().trim_end_matches('/').into(), token))
    }

    /// A POST if there is a request, else a GET.
    pub fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        request: Option<&impl Serialize>,
    ) -> Result<T, Failure> {
        let patience = if route == wire::route::POST { POST_TIMEOUT } else { OTHER_TIMEOUT };
        let exchange = async { self.whole(self.send(route, request, Some(patience)).await?).await };
        let reply = runtime::new().map_err(Failure::Unreachable)?.block_on(exchange)?;
        serde_json::from_slice(&reply)
            .map_err(|_| Failure::Unanswered(self.silence("something else answered")))
    }

    /// Passes on each line of the reply as it comes. Hangs up when nobody listens any more.
    pub async fn stream<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &str,
        request: &impl Serialize,
        listener: UnboundedSender<T>,
    ) -> Result<(), Failure> {
        let mut response = self.send(route, Some(request), None).await?;
        tokio::spawn(async move {
            let mut line = Vec::new();
            loop {
                let chunk = tokio::select! {
                    chunk = response.chunk() => chunk,
                    () = listener.closed() => return,
                };
                let Ok(Some(chunk)) = chunk else { return };
                for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.ends_with(b"\n") {
                        // A newer server may send kinds of line that we do not know.
                        let _ = serde_json::from_slice(&std::mem::take(&mut line))
                            .map(|item| listener.send(item));
                    }
                }
            }
        });
        Ok(())
    }

    fn silence(&self, cause: &str) -> Error {
        Error::new(Kind::NoServer, format!("no desk server answers at {}: {cause}", self.base))
            .hint("check that desk serve is running, and that this process may open sockets")
    }

    fn failure(&self, error: &reqwest::Error) -> Failure {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let silence = self.silence(&root.map_or_else(|| error.to_string(), ToString::to_string));
        match error.is_connect() || error.is_builder() {
            true => Failure::Unreachable(silence),
            false => Failure::Unanswered(silence),
        }
    }

    /// Returns a response that says yes.
    async fn send(
        &self,
        route: &str,
        request: Option<&impl Serialize>,
        patience: Option<Duration>,
    ) -> Result<Response, Failure> {
        runtime::choose_tls();
        // A proxy or a redirect would hand the token to someone else.
        let mut client = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        if !self.base.starts_with("https:") {
            // Loading the system's certificates takes longer than a post.
            client = client.tls_certs_only([]);
        }
        let client = client
            .connect_timeout(CONNECT_TIMEOUT)
            .build()
            .map_err(|error| self.failure(&error))?;
        let method = if request.is_some() { Method::POST } else { Method::GET };
        let mut call =
            client.request(method, format!("{}{route}", self.base)).bearer_auth(&self.token);
        if let Some(request) = request {
            call = call.json(request);
        }
        if let Some(patience) = patience {
            call = call.timeout(patience);
        }
        let response = call.send().await.map_err(|error| self.failure(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match serde_json::from_slice::<wire::Failure>(&self.whole(response).await?) {
            Ok(refusal) => Failure::Refused(refusal.into()),
            Err(_) => {
                Failure::Unanswered(self.silence(&format!("something else answered {status}")))
            }
        })
    }

    async fn whole(&self, mut response: Response) -> Result<Vec<u8>, Failure> {
        let mut reply = Vec::new();
        while reply.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(|error| self.failure(&error))?
        {
            reply.extend_from_slice(&chunk);
        }
        Ok(reply)
    }
}
