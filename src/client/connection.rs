//! The [`Client`]: who is calling, on which home, and which server it would talk to.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::remote::Remote;
use crate::error::Kind;
use crate::fs::home::{Home, Reporter};
use crate::ops::{FleetTroubles, ListChannels, identity};
use crate::ports::Parts;
use crate::protocol::api::wire::Identity;
use crate::protocol::team::variable;
use crate::protocol::{ChannelName, Handle, SessionName};
use crate::store::host::{home_token, server_lock};
use crate::store::{Change, Progress, Watch};
use crate::{Error, Result};

/// Where the caller says that the server is: `DESK_API` and `DESK_TOKEN`.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub api: Option<String>,
    /// If this is set, a member's operations go to the server. They fail if it does not answer, and
    /// never fall back to the home's files.
    pub token: Option<String>,
    /// Whether the token may cross a network unencrypted.
    pub allows_plaintext: bool,
}

/// Runs operations on behalf of one caller.
#[derive(Clone)]
pub struct Client {
    pub(super) home: Home,
    pub(super) parts: Parts,
    pub(super) endpoint: Endpoint,
    pub(super) identity: Identity,
    /// When the command's `--timeout` passes. No wait for a server or a lock lasts much longer.
    pub(super) deadline: Option<Instant>,
}

fn no_server(home: &Home) -> Error {
    let problem = format!("no server is running on {}", home.path().display());
    Error::new(Kind::NoServer, problem).hint("start one: desk serve --detach")
}

impl Client {
    /// A client for the operator, with parts of your own.
    pub fn new(home: Home, parts: Parts, endpoint: Endpoint) -> Self {
        Self {
            home,
            parts,
            endpoint,
            identity: Identity::default(),
            deadline: None,
        }
    }

    /// A client for whoever runs this process: the operator, or the session that it was started in.
    pub fn open(
        path: &Path,
        endpoint: Endpoint,
        reporter: Reporter,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let home = Home::new(path, reporter)?.with_progress(progress);
        let identity = Identity {
            session_id: identity::current_session(&home)?,
            ..Identity::default()
        };
        Ok(Self {
            identity,
            ..Self::new(home.clone(), Parts::standard(&home), endpoint)
        })
    }

    pub fn default_home() -> Option<PathBuf> {
        Home::default_path()
    }

    /// The same caller, with the handle that `--as` names.
    #[must_use]
    pub fn speaking_as(mut self, handle: Option<Handle>) -> Self {
        self.identity.handle = handle;
        self
    }

    /// The same caller, who gives up on a silent server or a held lock soon after `timeout`.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self
    }

    /// A client for an agent's MCP tools, which reach only the channels that the agent is a member
    /// of. If `session` is given, it replaces `--as`, and the client speaks under whatever handle
    /// that session has in each channel.
    #[must_use]
    pub fn for_tools(mut self, session: Option<SessionName>) -> Self {
        if session.is_some() {
            self.identity = Identity {
                session_id: session,
                ..Identity::default()
            };
        } else if self.identity.session_id.is_none() {
            // Some agent programs start an MCP server without passing on `DESK_SESSION_ID`. The
            // tools would then act as the operator, so look for the session that encloses this
            // process.
            self.identity.session_id = identity::enclosing_session(&self.home);
        }
        self.identity.members_only = true;
        self
    }

    /// A client that speaks as the member `ta`, which has no session. The tools of `ta mcp` post
    /// and add tasks under that handle.
    #[must_use]
    pub fn as_ta(&self) -> Self {
        Self {
            identity: Handle::ta().into(),
            ..self.clone()
        }
    }

    /// A client for the full-screen chat. It ignores `DESK_API` and `DESK_TOKEN`, and sends
    /// problems to `reporter`, since a warning on stderr would garble the screen.
    #[must_use]
    pub fn for_screen(&self, reporter: Reporter) -> Self {
        let home = self.home.with_reporter(reporter);
        Self {
            parts: Parts::standard(&home),
            home,
            endpoint: Endpoint::default(),
            ..self.clone()
        }
    }

    /// The handle that `--as` has named, or else the operator's.
    pub fn speaker(&self) -> Handle {
        self.identity.handle.clone().unwrap_or_else(Handle::human)
    }

    pub fn is_operator(&self) -> bool {
        self.identity.session_id.is_none()
    }

    /// The folder that links to attachments are relative to.
    pub fn channels_path(&self) -> PathBuf {
        self.home.channels_path()
    }

    /// The value, or `None` after reporting why there is none.
    pub fn or_report<T>(&self, result: Result<T>) -> Option<T> {
        self.home.or_report(result)
    }

    /// Reports changes to one channel, or to all, until the result is dropped.
    pub fn watch(
        &self,
        only: Option<&ChannelName>,
        on_change: impl Fn(Change) + Send + 'static,
    ) -> Watch {
        self.parts.store.watch(only, Box::new(on_change))
    }

    /// Reports changes to agents, sessions, permission requests, reactions and the server.
    pub fn watch_state(&self, on_change: impl Fn() + Clone + Send + 'static) -> Result<Watch> {
        self.home.watch_state(on_change)
    }

    /// Fails if the caller has named a server, because this machine's files would be the wrong ones.
    pub fn require_own_home(&self) -> Result<()> {
        if !self.has_named_server() {
            return Ok(());
        }
        if std::env::var_os(variable::SANDBOX).is_some() {
            let problem = "this command does not work in a team's sandbox";
            let hint = "desk channels and desk tasks do; ask @human for the rest";
            return Err(Error::new(Kind::Forbidden, problem).hint(hint));
        }
        let problem =
            "this command works only on the machine that has the home, and DESK_API names a server";
        Err(Error::refused(problem).hint("run it there, or unset DESK_API and DESK_TOKEN"))
    }

    /// Whether the caller has a token, so that its operations go over HTTP.
    pub fn is_remote(&self) -> bool {
        self.endpoint.token.is_some()
    }

    /// Whether `DESK_API` and `DESK_TOKEN` name a server, which may have another home.
    pub fn has_named_server(&self) -> bool {
        self.is_remote() && self.endpoint.api.is_some()
    }

    /// This home's server, if one is running.
    ///
    /// The home's token goes only to the address in a live server's `server.json`. Whatever else
    /// `DESK_API` names could be any program.
    pub(super) fn own_server(&self) -> Result<Option<Remote>> {
        let Some(server) = server_lock::live_server(&self.home)? else {
            return Ok(None);
        };
        server.require_awake()?;
        let token = home_token::token(&self.home)?;
        Ok(Some(Remote::trusted(server.url(), token, self.deadline)))
    }

    /// The server that the caller has named, or else this home's.
    pub(super) fn server(&self) -> Result<Remote> {
        let Some(token) = &self.endpoint.token else {
            return self.own_server()?.ok_or_else(|| no_server(&self.home));
        };
        let token = token.trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::usage(
                "DESK_TOKEN is no token: it has spaces or other characters in it",
            ));
        }

        if let Some(api) = &self.endpoint.api {
            return Remote::named(api, token, self.endpoint.allows_plaintext, self.deadline);
        }
        let Some(server) = server_lock::live_server(&self.home)? else {
            let hint = "DESK_TOKEN is set: name its server in DESK_API, or start one here";
            return Err(no_server(&self.home).hint(hint));
        };
        server.require_awake()?;
        Ok(Remote::trusted(server.url(), token.into(), self.deadline))
    }

    /// The address of the server that the caller would talk to. Fails unless that server answers.
    pub fn server_url(&self) -> Result<String> {
        let server = self.server()?;
        if self.is_remote() {
            server.call_once(&ListChannels {}, &self.identity)?;
        } else {
            server.call_once(&FleetTroubles {}, &self.identity)?;
        }
        Ok(server.url().to_owned())
    }

    /// Fails, with the cause, unless a server will deliver what is posted now.
    pub fn require_delivery(&self) -> Result<()> {
        if self.is_remote() {
            return Ok(());
        }
        match server_lock::live_server(&self.home)? {
            Some(server) => server.require_awake(),
            None => Err(Error::new(Kind::NoServer, "no server is running")
                .hint("start one: desk serve --detach")),
        }
    }

    /// Whether a server is running that does not stop by itself.
    pub fn has_lasting_server(&self) -> bool {
        self.is_remote()
            || matches!(server_lock::live_server(&self.home), Ok(Some(server)) if !server.until_idle)
    }

    /// Whether a server will see what is posted now.
    pub fn is_served(&self) -> bool {
        self.is_remote() || matches!(server_lock::live_server(&self.home), Ok(Some(_)))
    }
}
