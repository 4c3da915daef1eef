//! The only way out of a sandbox: to the hosts that it may reach, to forwarded ports, and to desk.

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

/// The pause between two looks for the server, and after a connection that could not be accepted.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

trait ProxyConnection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ProxyConnection for T {}

pub(super) struct Proxy {
    home: Home,
    team: Option<(ChannelName, SandboxFiles)>,
    reach: NetworkReach,
    /// The user's own proxy.
    upstream: Matcher,
    /// The token that the sandbox's commands have, and the session that it stands for.
    member: Option<(String, SessionName)>,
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
    connect(&format!(
        "{}:{}",
        uri.host().unwrap_or_default(),
        uri.port_u16().unwrap_or(80)
    ))
    .await
}

fn path_of(uri: &Uri) -> Uri {
    uri.path_and_query()
        .map_or_else(Uri::default, |path| path.clone().into())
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
            team = Some((
                channel.clone(),
                SandboxFiles::open(home, channel, worktree)?,
            ));
        }
        let member = token.zip(policy.session.clone());
        Ok(Self {
            home: home.clone(),
            team,
            reach: policy.reach.clone(),
            upstream,
            member,
        })
    }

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
                continue;
            }
            accept(listener, move |mut client| async move {
                let mut server = connect(&format!("localhost:{port}")).await?;
                copy_bidirectional(&mut client, &mut server).await
            });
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

    async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let uri = request.uri();
        let Some(name) = uri.host() else {
            return self.ask_desk(request).await.unwrap_or_else(|error| {
                (StatusCode::FORBIDDEN, axum::Json(Failure::from(error))).into_response()
            });
        };
        let is_tunnel = request.method() == Method::CONNECT;
        let no_address = (
            StatusCode::BAD_REQUEST,
            "desk: that is no address for a proxy\n",
        );
        if !is_tunnel && uri.scheme_str() != Some("http") {
            return no_address.into_response();
        }
        let Ok(host) = format!("{name}:{}", uri.port_u16().unwrap_or(80)).parse::<HostPattern>()
        else {
            return no_address.into_response();
        };
        if !self.allows(&host) {
            if let Some((_, files)) = &self.team {
                self.home.or_report(files.note_refusal(&host));
            }
            let why = format!("desk: {}\n", SandboxRefusal::Host(host));
            return (StatusCode::FORBIDDEN, why).into_response();
        }

        if let Some((channel, _)) = &self.team
            && self.reach == NetworkReach::Learning
        {
            self.home.or_report(self.home.learn_host(channel, &host));
        }
        let answered = if is_tunnel {
            self.open_tunnel(&host, request).await
        } else {
            self.pass_on(&host, request).await
        };
        answered.unwrap_or_else(|cause| {
            (
                StatusCode::BAD_GATEWAY,
                format!("desk: cannot reach {host}: {cause}\n"),
            )
                .into_response()
        })
    }

    fn allows(&self, wanted: &HostPattern) -> bool {
        let listed = match &self.reach {
            NetworkReach::Nowhere => return false,
            NetworkReach::Learning | NetworkReach::Everywhere => return true,
            NetworkReach::Known(listed) => listed,
        };
        // The first check may still be learning while the first task is worked on.
        let learned = self
            .team
            .as_ref()
            .and_then(|(channel, _)| self.home.learned_hosts(channel).ok());
        listed
            .iter()
            .chain(learned.iter().flatten())
            .any(|host| host.covers(wanted))
    }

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
        let mut server = self.connect_through(host).await?;
        tokio::spawn(async move {
            let client = hyper::upgrade::on(request)
                .await
                .map_err(io::Error::other)?;
            copy_bidirectional(&mut TokioIo::new(client), &mut server).await
        });
        Ok(Response::default())
    }

    async fn connect_through(&self, host: &HostPattern) -> io::Result<Box<dyn ProxyConnection>> {
        let address = host.to_string();
        let Some(upstream) = self.upstream_for("https", host) else {
            return Ok(Box::new(connect(&address).await?));
        };
        let request = Request::connect(&address)
            .header(header::HOST, &address)
            .body(Body::empty());
        let mut request = request.map_err(io::Error::other)?;
        let response = exchange(connect_upstream(&upstream, &mut request).await?, request).await?;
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

    async fn pass_on(
        &self,
        host: &HostPattern,
        mut request: Request<Body>,
    ) -> io::Result<Response<Body>> {
        // With another name in this header, one server could be asked for another's site.
        let port = request
            .uri()
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let name =
            HeaderValue::try_from(format!("{}{port}", host.name())).map_err(io::Error::other)?;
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

    /// Passes a request on to desk's server, as the sandbox's member whatever the request says.
    async fn ask_desk(&self, request: Request<Body>) -> Result<Response<Body>> {
        let given = request
            .headers()
            .get(header::AUTHORIZATION)
            .map(HeaderValue::as_bytes);
        let given = given
            .and_then(|it| it.strip_prefix(b"Bearer "))
            .unwrap_or_default();
        let member = self
            .member
            .as_ref()
            .filter(|(token, _)| given.ct_eq(token.as_bytes()).into());
        let (_, session) = member.ok_or_else(|| {
            Error::new(
                Kind::Forbidden,
                "only a member's own commands reach desk from its sandbox",
            )
        })?;
        let server = self.connect_to_desk().await?;
        let unanswered = |cause: &dyn std::fmt::Display| {
            Error::new(
                Kind::NoServer,
                format!("desk's server has not answered: {cause}"),
            )
            .hint("the request may have been carried out")
        };

        let token = home_token::for_session(&self.home, session)?;
        let mut builder = Request::builder()
            .method(request.method())
            .uri(path_of(request.uri()))
            .header(header::HOST, "localhost")
            .header(header::AUTHORIZATION, format!("Bearer {token}"));
        if let Some(kind) = request.headers().get(header::CONTENT_TYPE) {
            builder = builder.header(header::CONTENT_TYPE, kind);
        }
        let relayed = builder
            .body(request.into_body())
            .map_err(|cause| unanswered(&cause))?;
        match exchange(server, relayed).await {
            Ok(response) => Ok(response.map(Body::new)),
            // The command repeats a request that gets no reply of desk's, which is safe.
            Err(cause) => Ok((StatusCode::BAD_GATEWAY, unanswered(&cause).message).into_response()),
        }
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
