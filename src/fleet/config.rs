//! Which broker and channels. It is kept, so that every later server of this home joins too.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::protocol::{ChannelName, Handle, HostName, address};
use crate::store::{Disk, FleetFiles, Home, Store, mint};
use crate::{Error, Result};

const FLEET: &str = "fleet.json";
const HOST: &str = "host.json";

/// Files, by absolute path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub creds: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// Not `Debug`: an address may hold a password.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fleet {
    pub host: HostName,
    pub servers: Vec<String>,
    pub credentials: Credentials,
    pub channels: BTreeSet<ChannelName>,
}

/// What is not given stays as it was.
#[derive(Clone, Default)]
pub struct Wish {
    /// Addresses with commas between them, or `off`.
    pub nats: Option<String>,
    pub channels: Vec<ChannelName>,
    pub credentials: Credentials,
    pub allows_plaintext: bool,
}

fn server(text: &str, allows_plaintext: bool) -> Result<String> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
    let url = url.ok_or_else(|| {
        Error::usage("--nats takes an address such as tls://nats.example.com:4222, or off")
    })?;
    let host = url.host_str().unwrap_or_default();
    if url.scheme() == "nats" && !address::is_loopback(host) && !allows_plaintext {
        return Err(address::in_clear("messages", host, "tls://"));
    }
    Ok(url.into())
}

/// It outlasts leaving. Its random end tells apart two homes on one machine.
fn own_name(files: &FleetFiles) -> Result<HostName> {
    if let Some(name) = files.read(HOST)? {
        return Ok(name);
    }
    let system = rustix::system::uname();
    let machine =
        Handle::slug(system.nodename().to_string_lossy().split('.').next().unwrap_or_default());
    let name: HostName =
        format!("{:.17}-{}", machine.as_ref().map_or("host", Handle::as_str), &mint::hex(1)?[..6])
            .parse()?;
    files.write(HOST, name.clone()).map(|()| name)
}

/// Its messages stay, and the members of other hosts go.
fn stop_sharing(disk: &Disk, channel: &ChannelName) -> Result<()> {
    if disk.has_sharing_mark(channel)?.is_some() {
        disk.set_shared(channel, false)?;
        disk.change_members(channel, |roster| {
            roster.channel.members.retain(|member| member.away.is_none());
            Ok(())
        })?;
    }
    FleetFiles::of_home(disk.home()).remove(channel.as_str())
}

impl Wish {
    pub fn is_empty(&self) -> bool {
        self.nats.is_none()
            && self.channels.is_empty()
            && self.credentials == Credentials::default()
    }

    fn fleet(self, old: Option<&Fleet>, files: &FleetFiles) -> Result<Option<Fleet>> {
        let (servers, credentials) = match (self.nats.as_deref(), old) {
            (Some("off"), _) => return Ok(None),
            _ if !cfg!(feature = "nats") => return Err(super::not_built()),
            (Some(list), _) => (
                list.split(',')
                    .map(|text| server(text, self.allows_plaintext))
                    .collect::<Result<_>>()?,
                self.credentials,
            ),
            (None, Some(old)) if self.credentials == Credentials::default() => {
                (old.servers.clone(), old.credentials.clone())
            }
            (None, Some(old)) => (old.servers.clone(), self.credentials),
            (None, None) => {
                return Err(Error::usage("this home is in no fleet yet").hint("add --nats URL"));
            }
        };
        let channels = Some(BTreeSet::from_iter(self.channels))
            .filter(|chosen| !chosen.is_empty())
            .or(old.map(|old| old.channels.clone()));
        let channels = channels
            .ok_or_else(|| Error::usage("no channel is chosen").hint("add --share CHANNEL"))?;
        Ok(Some(Fleet { host: own_name(files)?, servers, credentials, channels }))
    }
}

impl Fleet {
    pub fn load(home: &Home) -> Result<Option<Self>> {
        FleetFiles::of_home(home).read(FLEET)
    }

    /// Only while no server runs.
    pub fn configure(disk: &Disk, wish: Wish) -> Result<()> {
        let (files, old) = (FleetFiles::of_home(disk.home()), Self::load(disk.home())?);
        let new = wish.fleet(old.as_ref(), &files)?;
        for channel in disk.channels()?.iter().chain(old.iter().flat_map(|old| &old.channels)) {
            let was_shared = disk.is_shared(channel)
                || old.as_ref().is_some_and(|old| old.channels.contains(channel));
            if was_shared && new.as_ref().is_none_or(|new| !new.channels.contains(channel)) {
                stop_sharing(disk, channel)?;
            }
        }
        new.map_or_else(|| files.remove(FLEET), |new| files.write(FLEET, new))
    }
}
