//! One HTTP call to a server.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::{Method, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;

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
        let (status, reply) = runtime::new()
            .map_err(Failure::Unreachable)?
            .block_on(self.exchange(route, request))?;
        if !status.is_success()
            && let Ok(refusal) = serde_json::from_slice::<wire::Failure>(&reply)
        {
            return Err(Failure::Refused(refusal.into()));
        }
        let reply = serde_json::from_slice(&reply).ok().filter(|_| status.is_success());
        reply.ok_or_else(|| {
            Failure::Unanswered(self.silence(&format!("something else answered {status}")))
        })
    }

    fn silence(&self, cause: &str) -> Error {
        Error::new(Kind::NoServer, format!("no desk server answers at {}: {cause}", self.base))
            .hint("check that desk serve is running, and that this process may open sockets")
    }

    async fn exchange(
        &self,
        route: &str,
        request: Option<&impl Serialize>,
    ) -> Result<(reqwest::StatusCode, Vec<u8>), Failure> {
        let failed = |error: reqwest::Error| {
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            let silence =
                self.silence(&root.map_or_else(|| error.to_string(), ToString::to_string));
            match error.is_connect() || error.is_builder() {
                true => Failure::Unreachable(silence),
                false => Failure::Unanswered(silence),
            }
        };
        // A proxy or a redirect would hand the token to someone else.
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(if route == wire::route::POST { POST_TIMEOUT } else { OTHER_TIMEOUT })
            .build()
            .map_err(failed)?;
        let method = if request.is_some() { Method::POST } else { Method::GET };
        let mut call =
            client.request(method, format!("{}{route}", self.base)).bearer_auth(&self.token);
        if let Some(request) = request {
            call = call.json(request);
        }
        let mut response = call.send().await.map_err(failed)?;
        let mut reply = Vec::new();
        while reply.len() <= MAX_REPLY_BYTES
            && let Some(chunk) = response.chunk().await.map_err(failed)?
        {
            reply.extend_from_slice(&chunk);
        }
        Ok((response.status(), reply))
    }
}
