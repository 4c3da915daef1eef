//! The only way out of a sandbox: to the hosts that it may reach, to forwarded ports, and to desk.
//!
//! The proxy runs in the monitor, outside the sandbox, but accepts on sockets that init has bound
//! inside. `CONNECT` opens a tunnel, a request with a full `http://` address is forwarded, and a
//! request with only a path goes to desk's server. *Upstream* is the user's own proxy, if any.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::policy::{NetworkReach, SandboxPolicy};
use super::refusal::SandboxRefusal;
use super::resolver::resolve;
use crate::error::Kind;
use crate::protocol::api::wire::Failure;
use crate::protocol::team::sandbox::HostPattern;
use crate::protocol::{ChannelName, SessionName};
use crate::store::Home;
use crate::store::host::{home_token, server_lock};
use crate::store::sandboxes::SandboxFiles;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A request for desk waits this long for a server that is being started again.
const SERVER_TIMEOUT: Duration = Duration::from_secs(4);

/// The pause between two attempts to find the server, and after a failure to accept a connection.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A connection to a host, either direct or through the user's own proxy.
trait ProxyConnection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ProxyConnection for T {}

pub(super) struct Proxy {
    home: Home,
    /// `None` in a sandbox that only tests whether an isolation works.
    team: Option<ProxyTeam>,
    reach: NetworkReach,
    /// The user's own proxy.
    upstream: Matcher,
    /// `None` if the commands may not reach desk.
    member: Option<ProxyMember>,
}

/// Where the proxy records the hosts that it learns and refuses.
struct ProxyTeam {
    channel: ChannelName,
    files: SandboxFiles,
}

/// The token that the sandbox's commands have, and the session that it stands for.
struct ProxyMember {
    token: String,
    session: SessionName,
}

/// Sends one request on a connection of its own.
async fn exchange(server: TcpStream, request: Request<Body>) -> io::Result<Response<Incoming>> {
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(server));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}

async fn connect(address: &str) -> io::Result<TcpStream> {
    let connecting = async { TcpStream::connect(&*resolve(address).await?).await };
    let stream = timeout(CONNECT_TIMEOUT, connecting).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Connects to the user's own proxy, and gives the request that proxy's credentials.
async fn connect_upstream(
    upstream: &Intercept,
    request: &mut Request<Body>,
) -> io::Result<TcpStream> {
    let uri = upstream.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(
            "desk can use only a proxy whose address starts with http://",
        ));
    }
    if let Some(credentials) = upstream.basic_auth() {
        request
            .headers_mut()
            .insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    let host = uri.host().unwrap_or_default();
    let port = uri.port_u16().unwrap_or(80);
    connect(&format!("{host}:{port}")).await
}

/// Returns the host that a proxy request is for, if it is a tunnel or plain HTTP.
fn requested_host(request: &Request<Body>) -> Option<HostPattern> {
    let uri = request.uri();
    if request.method() != Method::CONNECT && uri.scheme_str() != Some("http") {
        return None;
    }
    let port = uri.port_u16().unwrap_or(80);
    format!("{}:{port}", uri.host()?).parse().ok()
}

async fn forward_to_loopback(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut server = connect(&format!("localhost:{port}")).await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

fn unanswered(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Kind::NoServer,
        format!("desk's server has not answered: {cause}"),
    )
    .hint("the request may have been carried out")
}

/// Drops the scheme and the host, which only a proxy is told.
fn path_of(uri: &Uri) -> Uri {
    match uri.path_and_query() {
        Some(path) => path.clone().into(),
        None => Uri::default(),
    }
}

/// Calls `serve` for each connection, in a task of its own.
fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F + Send + 'static)
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(async move {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            let _ = client.set_nodelay(true);
            tokio::spawn(serve(client));
        }
    });
}

impl Proxy {
    pub fn new(home: &Home, policy: &SandboxPolicy, token: Option<String>) -> Result<Self> {
        let variable = |name: &str| {
            policy
                .proxy_variables
                .get(name)
                .cloned()
                .unwrap_or_default()
        };
        let upstream = Matcher::builder()
            .all(variable("ALL_PROXY"))
            .http(variable("HTTP_PROXY"))
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"))
            .build_lossy();
        let mut team = None;
        if let Some((channel, worktree)) = &policy.owner {
            team = Some(ProxyTeam {
                channel: channel.clone(),
                files: SandboxFiles::open(home, channel, worktree)?,
            });
        }
        let member = match (token, policy.session.clone()) {
            (Some(token), Some(session)) => Some(ProxyMember { token, session }),
            _ => None,
        };
        Ok(Self {
            home: home.clone(),
            team,
            reach: policy.reach.clone(),
            upstream,
            member,
        })
    }

    /// Starts to accept connections, in tasks of the current runtime.
    ///
    /// The first socket is the proxy's own. Each of the others is a port to forward.
    pub fn serve(
        self: Arc<Self>,
        sockets: impl Iterator<Item = std::net::TcpListener>,
    ) -> io::Result<()> {
        for (index, socket) in sockets.enumerate() {
            socket.set_nonblocking(true)?;
            let port = socket.local_addr()?.port();
            let listener = TcpListener::from_std(socket)?;
            if index == 0 {
                let proxy = self.clone();
                accept(listener, move |client| proxy.clone().serve_http(client));
            } else {
                accept(listener, move |client| forward_to_loopback(client, port));
            }
        }
        Ok(())
    }

    async fn serve_http(self: Arc<Self>, client: TcpStream) -> hyper::Result<()> {
        let service = hyper::service::service_fn(|request: Request<Incoming>| {
            let proxy = self.clone();
            async move { Ok::<_, Infallible>(proxy.answer(request.map(Body::new)).await) }
        });
        let builder = hyper::server::conn::http1::Builder::new();
        builder
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
            .await
    }

    /// Answers one request. While the policy is learning, this also records the host as learned.
    async fn answer(&self, request: Request<Body>) -> Response<Body> {
        // A request that names no host is for desk itself.
        if request.uri().host().is_none() {
            return self.ask_desk(request).await.unwrap_or_else(|error| {
                (StatusCode::FORBIDDEN, axum::Json(Failure::from(error))).into_response()
            });
        }
        let Some(host) = requested_host(&request) else {
            let why = "desk: that is no address for a proxy\n";
            return (StatusCode::BAD_REQUEST, why).into_response();
        };
        if !self.allows(&host) {
            return self.refuse(host);
        }

        if let Some(team) = &self.team
            && self.reach == NetworkReach::Learning
        {
            self.home
                .or_report(self.home.learn_host(&team.channel, &host));
        }
        let response = if request.method() == Method::CONNECT {
            self.open_tunnel(&host, request).await
        } else {
            self.forward_request(&host, request).await
        };
        response.unwrap_or_else(|cause| {
            let why = format!("desk: cannot reach {host}: {cause}\n");
            (StatusCode::BAD_GATEWAY, why).into_response()
        })
    }

    fn refuse(&self, host: HostPattern) -> Response<Body> {
        if let Some(team) = &self.team {
            self.home.or_report(team.files.record_refusal(&host));
        }
        let why = format!("desk: {}\n", SandboxRefusal::Host(host));
        (StatusCode::FORBIDDEN, why).into_response()
    }

    fn allows(&self, wanted: &HostPattern) -> bool {
        let listed = match &self.reach {
            NetworkReach::Nowhere => return false,
            NetworkReach::Learning | NetworkReach::Everywhere => return true,
            NetworkReach::Known(listed) => listed,
        };
        // The list is read each time, since the first check may still be adding to it.
        let learned = match &self.team {
            Some(team) => self.home.learned_hosts(&team.channel).unwrap_or_default(),
            None => Vec::new(),
        };
        listed
            .iter()
            .chain(&learned)
            .any(|host| host.covers(wanted))
    }

    /// Returns the user's own proxy, if requests to this host go through it.
    fn upstream_for(&self, scheme: &str, host: &HostPattern) -> Option<Intercept> {
        if host.is_loopback() {
            return None;
        }
        self.upstream
            .intercept(&format!("{scheme}://{host}").parse().ok()?)
    }

    async fn open_tunnel(
        &self,
        host: &HostPattern,
        request: Request<Body>,
    ) -> io::Result<Response<Body>> {
        let mut server = self.connect_to_host(host).await?;
        tokio::spawn(async move {
            let client = hyper::upgrade::on(request)
                .await
                .map_err(io::Error::other)?;
            copy_bidirectional(&mut TokioIo::new(client), &mut server).await
        });
        Ok(Response::default())
    }

    /// Opens a connection to the host: directly, or as a tunnel through the user's own proxy.
    async fn connect_to_host(&self, host: &HostPattern) -> io::Result<Box<dyn ProxyConnection>> {
        let address = host.to_string();
        let Some(upstream) = self.upstream_for("https", host) else {
            return Ok(Box::new(connect(&address).await?));
        };
        let mut request = Request::connect(&address)
            .header(header::HOST, &address)
            .body(Body::empty())
            .map_err(io::Error::other)?;
        let server = connect_upstream(&upstream, &mut request).await?;
        let response = exchange(server, request).await?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!(
                "your own proxy answers {}",
                response.status()
            )));
        }
        let tunnel = hyper::upgrade::on(response)
            .await
            .map_err(io::Error::other)?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }

    async fn forward_request(
        &self,
        host: &HostPattern,
        mut request: Request<Body>,
    ) -> io::Result<Response<Body>> {
        // One server often hosts many sites, and picks one by the `Host` header. The header is
        // overwritten, so that a command cannot reach a refused site through an allowed host.
        let name = match request.uri().port() {
            Some(port) => format!("{}:{port}", host.name()),
            None => host.name().to_owned(),
        };
        let name = HeaderValue::try_from(name).map_err(io::Error::other)?;
        let headers = request.headers_mut();
        headers.insert(header::HOST, name);
        headers.remove(header::PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        let server = if let Some(upstream) = self.upstream_for("http", host) {
            connect_upstream(&upstream, &mut request).await?
        } else {
            *request.uri_mut() = path_of(request.uri());
            connect(&host.to_string()).await?
        };
        Ok(exchange(server, request).await?.map(Body::new))
    }

    /// Passes a request on to desk's server. It is made as the sandbox's member, whatever it
    /// claims.
    async fn ask_desk(&self, request: Request<Body>) -> Result<Response<Body>> {
        let session = self.authenticate(&request)?;
        let server = self.connect_to_desk().await?;

        let token = home_token::for_session(&self.home, session)?;
        let mut builder = Request::builder()
            .method(request.method())
            .uri(path_of(request.uri()))
            .header(header::HOST, "localhost")
            .header(header::AUTHORIZATION, format!("Bearer {token}"));
        if let Some(content_type) = request.headers().get(header::CONTENT_TYPE) {
            builder = builder.header(header::CONTENT_TYPE, content_type);
        }
        let relayed = builder.body(request.into_body()).map_err(unanswered)?;

        match exchange(server, relayed).await {
            Ok(response) => Ok(response.map(Body::new)),
            // The reply is plain text, and not desk's JSON for a failure. The command takes that
            // for a lost reply and repeats its request, which is safe.
            Err(cause) => Ok((StatusCode::BAD_GATEWAY, unanswered(cause).message).into_response()),
        }
    }

    /// Returns the member's session, if the request has the sandbox's token.
    fn authenticate(&self, request: &Request<Body>) -> Result<&SessionName> {
        if let Some(member) = &self.member
            && let Some(authorization) = request.headers().get(header::AUTHORIZATION)
            && let Some(token) = authorization.as_bytes().strip_prefix(b"Bearer ")
            && bool::from(token.ct_eq(member.token.as_bytes()))
        {
            return Ok(&member.session);
        }
        Err(Error::new(
            Kind::Forbidden,
            "only a member's own commands reach desk from its sandbox",
        ))
    }

    async fn connect_to_desk(&self) -> Result<TcpStream> {
        let started = Instant::now();
        while started.elapsed() < SERVER_TIMEOUT {
            if let Some(server) = server_lock::live_server(&self.home)?
                && let Ok(stream) = connect(server.url().trim_start_matches("http://")).await
            {
                return Ok(stream);
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(Error::new(Kind::NoServer, "desk's server is not running")
            .hint("the operator starts it with: desk up"))
    }
}
