//! The server itself, and its fleet.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ops::context::{Context, ForwardedEnv};
use crate::ops::operation::Operation;
use crate::protocol::api::wire::Empty;
use crate::store::host::server_lock;
use crate::store::{Fleet, FleetChange};
use crate::{Error, Result};

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopServer {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stopped {
    /// False if no server was running.
    pub stopped: bool,
}

impl Operation for StopServer {
    type Reply = Stopped;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(Stopped {
            stopped: cx.server.stop()?,
        })
    }
}

impl Operation for ForwardedEnv {
    type Reply = Empty;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.forward_env(self);
        Ok(Empty {})
    }
}

/// Has the server write its forwarded variables to a socket in the home, for the server that is to
/// replace it. They are never part of a reply, since a token is easier to come by than the home.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandOverEnvs {}

impl Operation for HandOverEnvs {
    type Reply = Empty;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let envs = cx.server.forwarded_envs();
        let write = || -> std::io::Result<()> {
            let socket = UnixStream::connect(server_lock::handover_socket(cx.home)?)?;
            socket.set_write_timeout(Some(HANDOVER_TIMEOUT))?;
            (&socket).write_all(&serde_json::to_vec(&envs)?)
        };
        write()
            .map_err(|cause| Error::refused(format!("no new server waits for them: {cause}")))?;
        Ok(Empty {})
    }
}

/// Why this host is cut off from its fleet, if it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetTroubles {}

impl Operation for FleetTroubles {
    type Reply = Vec<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.fleet_troubles()
    }
}

/// Joins, changes or leaves a fleet. A server reads that as it starts, so a running one must have
/// these settings already.
pub struct ChangeFleet(pub FleetChange);

impl Operation for ChangeFleet {
    type Reply = ();

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // A temporary server would end by itself soon, so it is stopped without asking.
        if server_lock::live_server(cx.home)?.is_some_and(|server| server.until_idle) {
            cx.server.stop()?;
        }
        if server_lock::live_server(cx.home)?.is_some() {
            if Fleet::is_configured_as(cx.home, self.0)? {
                return Ok(());
            }
            return Err(Error::refused("a server is already running")
                .hint("to change its fleet, stop it first: desk serve --stop"));
        }
        let disk = cx
            .store
            .disk()
            .ok_or_else(|| Error::refused("only the markdown files can be shared"))?;
        Fleet::configure(disk, self.0)
    }
}
