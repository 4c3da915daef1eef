//! Chooses between the server and `ops`, and nothing else.

mod asking;
mod await_round;
mod channels;
pub mod detach;
mod remote;

use std::thread;
use std::time::{Duration, Instant};

use self::remote::{CallFailure, Remote, retry};
use crate::error::Kind;
use crate::fs::ids;
use crate::protocol::Entry;
use crate::protocol::queue::Status;
use crate::protocol::wire::{
    Changed, Delete, Edit, Empty, EngineAction, Identity, Items, Post, Posted, Sessions, route,
};
use crate::routing::Mentions;
use crate::server::{ALREADY_RUNNING, Options};
use crate::store::host::{home_token, server_lock};
use crate::store::{Disk, Fleet, FleetChange, Home, Store};
use crate::{Error, Result, ops};

pub use asking::Asker;
pub use await_round::{Audience, Patience};

/// Longer than a server's own grace for sends under way.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const STOP_POLL: Duration = Duration::from_millis(10);

/// Where the caller says that the server is: `DESK_API` and `DESK_TOKEN`.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub api: Option<String>,
    /// With a token the server is remote, and nothing falls back to the files.
    pub token: Option<String>,
    /// Whether the token may cross a network unencrypted.
    pub allows_plaintext: bool,
}

#[derive(Clone, Debug)]
pub struct Client {
    disk: Disk,
    endpoint: Endpoint,
}

fn no_server(home: &Home) -> Error {
    Error::new(Kind::NoServer, format!("no server is running on {}", home.path().display()))
        .hint("start one: desk serve --detach")
}

impl Client {
    pub fn new(home: Home, endpoint: Endpoint) -> Self {
        Self { disk: Disk::new(home), endpoint }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn is_remote(&self) -> bool {
        self.endpoint.token.is_some()
    }

    /// Whether a server is named, whose home is not this one.
    pub fn is_elsewhere(&self) -> bool {
        self.is_remote() && self.endpoint.api.is_some()
    }

    /// For what is done on the files. With a remote server named, those would be the wrong ones.
    pub fn local_disk(&self) -> Result<&Disk> {
        if self.is_elsewhere() {
            return Err(Error::refused("this command works only on the machine that has the home, and DESK_API names a server")
                .hint("run it there, or unset DESK_TOKEN"));
        }
        Ok(&self.disk)
    }

    /// The home's token goes only to the address in a live server's `server.json`. Whatever else
    /// `DESK_API` names could be any program.
    fn own_server(&self) -> Result<Option<Remote>> {
        let home = self.disk.home();
        let Some(server) = server_lock::live_server(home)? else { return Ok(None) };
        Ok(Some(Remote::trusted(server.url(), home_token::token(home)?)))
    }

    fn server(&self) -> Result<Remote> {
        let home = self.disk.home();
        match self.endpoint.clone() {
            Endpoint { api: Some(api), token: Some(token), allows_plaintext } => {
                Remote::named(&api, token, allows_plaintext)
            }
            Endpoint { api: None, token: Some(token), .. } => {
                let hint = "DESK_TOKEN is set: name its server in DESK_API, or start one here";
                let server =
                    server_lock::live_server(home)?.ok_or_else(|| no_server(home).hint(hint))?;
                Ok(Remote::trusted(server.url(), token))
            }
            Endpoint { token: None, .. } => self.own_server()?.ok_or_else(|| no_server(home)),
        }
    }

    /// Whether a server will see what is posted now.
    pub fn is_served(&self) -> bool {
        self.is_remote() || matches!(server_lock::live_server(self.disk.home()), Ok(Some(_)))
    }

    /// A refusal is final. Silence, or a server in trouble, leads to a direct append under the same
    /// id. An id that `post` brings must be new.
    pub fn post(&self, mut post: Post) -> Result<Posted> {
        if self.is_remote() {
            let server = self.server()?;
            let after = server.prepare(post.conversation(), &post.identity, false)?;
            return server.post(Post { after, ..post });
        }
        // A sandbox may hide the server's files from us, and the append needs none of them.
        let server = self.own_server().ok().flatten();
        if server.is_some() || post.id.is_some() {
            post.after = self.disk.last_id(&post.conversation())?;
            post.id = Some(post.id.map_or_else(ids::message_id, Ok)?);
        }
        if let Some(server) = server {
            match server.call(route::POST, Some(&post)) {
                Ok(posted) => return Ok(posted),
                Err(CallFailure::Refused(error)) if error.kind != Kind::Failed => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        ops::message::post::post(&self.disk, &Mentions, &post)
    }

    /// Edits wake nobody, so a local one has no use for the server.
    pub fn edit(&self, edit: &Edit) -> Result<Entry> {
        if !self.is_remote() {
            return ops::message::post::edit(&self.disk, edit);
        }
        let server = self.server()?;
        Ok(retry(|_| server.call::<Changed>(route::EDIT, Some(edit)))?.message)
    }

    pub fn delete(&self, delete: &Delete) -> Result<Entry> {
        if !self.is_remote() {
            return ops::message::post::delete(&self.disk, delete);
        }
        let server = self.server()?;
        Ok(retry(|_| server.call::<Changed>(route::DELETE, Some(delete)))?.message)
    }

    pub fn engine_status(&self) -> Result<Vec<Status>> {
        Ok(self.server()?.call::<Sessions>(route::ENGINE, None::<&Empty>)?.sessions)
    }

    /// Why this host is cut off from its fleet, if it is.
    pub fn fleet_troubles(&self) -> Result<Vec<String>> {
        Ok(self.server()?.call::<Items<String>>(route::FLEET, None::<&Empty>)?.items)
    }

    /// The server's, or what the files say if none answers.
    pub fn known_statuses(&self) -> Result<Vec<Status>> {
        match self.engine_status() {
            Err(error) if error.kind == Kind::NoServer && !self.is_remote() => {
                ops::admin::engine::stored_statuses(self.disk.home())
            }
            statuses => statuses,
        }
    }

    /// Another command may be doing the same; then its server does for both.
    fn start_server(&self, options: &Options) -> Result<()> {
        match detach::start(self.disk.home(), options, detach::Starter::Command) {
            Err(error) if !error.message.contains(ALREADY_RUNNING) => Err(error),
            _ => Ok(()),
        }
    }

    pub fn ensure_lasting_server(&self) -> Result<()> {
        match server_lock::live_server(self.disk.home())? {
            Some(server) if !server.until_idle => Ok(()),
            _ => self.start_server(&Options::default()),
        }
    }

    /// Pausing and resuming work on the files when no server runs.
    pub fn engine_action(&self, action: &EngineAction) -> Result<Vec<Status>> {
        let is_pause = matches!(
            action,
            EngineAction::PauseSession { .. } | EngineAction::ResumeSession { .. }
        );
        if is_pause && !self.is_served() {
            ops::admin::engine::act(self.disk.home(), &self.disk, action)?;
            return ops::admin::engine::stored_statuses(self.disk.home());
        }
        Ok(self.server()?.call::<Sessions>(route::ACTION, Some(action))?.sessions)
    }

    /// A server reads this as it starts, so none may be running.
    pub fn join_fleet(&self, caller: &Identity, wish: FleetChange) -> Result<()> {
        ops::identity::require_operator(caller, "a fleet cannot be joined or left")?;
        self.displace_temporary_server()?;
        if server_lock::live_server(self.disk.home())?.is_some() {
            return Err(Error::refused(ALREADY_RUNNING)
                .hint("to change its fleet, stop it first: desk serve --stop"));
        }
        Fleet::configure(&self.disk, wish)
    }

    /// A server that runs only until it is idle gives way to one that stays.
    pub fn displace_temporary_server(&self) -> Result<()> {
        match server_lock::live_server(self.disk.home())? {
            Some(server) if server.until_idle => self.stop_server().map(drop),
            _ => Ok(()),
        }
    }

    /// Stops this home's server and waits until it has gone. False if there was none.
    pub fn stop_server(&self) -> Result<bool> {
        let home = self.disk.home();
        let Some(stopping) = server_lock::live_server(home)? else { return Ok(false) };
        let is_running = || -> Result<bool> {
            Ok(server_lock::live_server(home)?.is_some_and(|now| now.pid == stopping.pid))
        };
        let asked =
            self.own_server()?.map(|server| server.call::<Empty>(route::STOP, Some(&Empty {})));
        if let Some(Err(CallFailure::Refused(error))) = asked {
            return Err(error);
        }
        // Silence may only mean that it was stopping already.
        let started = Instant::now();
        while is_running()? {
            if started.elapsed() > STOP_TIMEOUT {
                return Err(Error::new(Kind::TimedOut, "the server has not stopped")
                    .hint(format!("end it: kill {}", stopping.pid)));
            }
            thread::sleep(STOP_POLL);
        }
        Ok(true)
    }
}
