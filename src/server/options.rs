//! How a server is to run.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::ops::ForwardedEnv;

pub const DEFAULT_PORT: u16 = 5173;

#[derive(Clone, Debug)]
pub struct Options {
    pub host: IpAddr,
    /// `None` takes the default port, or any if that is taken. 0 takes any.
    pub port: Option<u16>,
    /// Stop once nothing is running or can be delivered now.
    pub until_idle: bool,
    /// How often to look for what the watcher missed.
    pub sweep: Duration,
    /// The environments forwarded by the command that starts the server, or by the last server.
    pub forwarded_envs: Vec<ForwardedEnv>,
    /// Set this only with [`Parts::standard`](crate::ports::Parts::standard). Commands then append
    /// their posts themselves.
    pub is_standard: bool,
}

impl Default for Options {
    fn default() -> Self {
        let host = Ipv4Addr::LOCALHOST.into();
        Self {
            host,
            port: None,
            until_idle: false,
            sweep: Duration::from_secs(30),
            forwarded_envs: Vec::new(),
            is_standard: false,
        }
    }
}
