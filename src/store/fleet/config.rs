//! The fleet's broker and shared channels. They are saved, so later servers of this home join too.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::fs::ids;
use crate::platform::process;
use crate::protocol::api::address;
use crate::protocol::{ChannelName, Handle, HostName};
use crate::store::port::Storage;
use crate::store::queries::change_channel;
use crate::store::{Disk, FleetFiles, Home};
use crate::{Error, Result};

const FLEET: &str = "fleet.json";
const HOST: &str = "host.json";

/// The absolute paths of the files that authenticate the connection to the broker.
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

/// A change to the fleet settings. Whatever is not given stays as it was.
#[derive(Clone, Default)]
pub struct FleetChange {
    /// Addresses with commas between them, or `off`.
    pub nats: Option<String>,
    pub share: Vec<ChannelName>,
    pub unshare: Vec<ChannelName>,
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

/// Returns this host's name, which is kept after leaving a fleet. Its random suffix tells apart two
/// homes on one machine.
fn own_name(files: &FleetFiles) -> Result<HostName> {
    if let Some(name) = files.read(HOST)? {
        return Ok(name);
    }
    let machine = Handle::slug(&process::machine_name());
    let name: HostName = format!(
        "{:.17}-{}",
        machine.as_ref().map_or("host", Handle::as_str),
        &ids::hex(1)?[..6]
    )
    .parse()?;
    files.write(HOST, name.clone()).map(|()| name)
}

/// Stops sharing a channel. Its messages stay, and the members on other hosts are removed.
fn stop_sharing(disk: &Disk, channel: &ChannelName) -> Result<()> {
    if !disk.is_shared(channel) {
        return Ok(());
    }
    FleetFiles::of_channel(disk.home(), channel).write(FleetFiles::HAS_LEFT, true)?;
    change_channel(disk, channel, |roster| {
        roster
            .channel
            .members
            .retain(|member| member.away.is_none());
        Ok(())
    })?;
    disk.set_shared(channel, false)
}

impl FleetChange {
    pub fn is_empty(&self) -> bool {
        self.nats.is_none()
            && self.share.is_empty()
            && self.unshare.is_empty()
            && self.credentials == Credentials::default()
    }

    fn fleet(self, old: Option<&Fleet>, files: &FleetFiles) -> Result<Option<Fleet>> {
        let servers = match (self.nats.as_deref(), old) {
            (Some("off"), _) => return Ok(None),
            _ if !cfg!(feature = "nats") => return Err(not_built()),
            (Some(list), _) => list
                .split(',')
                .map(|text| server(text, self.allows_plaintext))
                .collect::<Result<_>>()?,
            (None, Some(old)) => old.servers.clone(),
            (None, None) => {
                return Err(Error::usage("this home is in no fleet yet").hint("add --nats URL"));
            }
        };
        // Another broker must not be shown this one's credentials.
        let kept = old
            .filter(|old| old.servers == servers)
            .map(|old| old.credentials.clone())
            .unwrap_or_default();
        let Credentials {
            creds,
            ca,
            cert,
            key,
        } = self.credentials;
        let credentials = Credentials {
            creds: creds.or(kept.creds),
            ca: ca.or(kept.ca),
            cert: cert.or(kept.cert),
            key: key.or(kept.key),
        };
        let mut channels: BTreeSet<_> = old
            .iter()
            .flat_map(|old| old.channels.clone())
            .chain(self.share)
            .collect();
        if channels.is_empty() {
            return Err(Error::usage("no channel is chosen").hint("add --share CHANNEL"));
        }
        if let Some(stranger) = self
            .unshare
            .iter()
            .find(|channel| !channels.contains(channel))
        {
            return Err(
                Error::not_found(format!("#{stranger} is not shared")).hint("see desk doctor")
            );
        }
        channels.retain(|channel| !self.unshare.contains(channel));
        let host = own_name(files)?;
        Ok((!channels.is_empty()).then_some(Fleet {
            host,
            servers,
            credentials,
            channels,
        }))
    }
}

impl Fleet {
    pub fn load(home: &Home) -> Result<Option<Self>> {
        FleetFiles::of_home(home).read(FLEET)
    }

    /// Describes the fleet's health for `doctor`. `troubles` is what the server answered.
    pub fn examine(&self, disk: &Disk, troubles: Result<Vec<String>>) -> Result<String> {
        let names: Vec<_> = self
            .channels
            .iter()
            .map(|channel| format!("#{channel}"))
            .collect();
        let shares = format!("host {} shares {}", self.host, names.join(", "));
        let troubles = troubles.map_err(|error| Error {
            message: format!("{shares}, but {}", error.message),
            ..error
        })?;
        if let Some(why) = troubles.into_iter().next() {
            return Err(Error::failed(why).hint(
                "start the broker, or stop the server and give desk serve the right --nats",
            ));
        }
        let here = disk.channels()?;
        self.channels
            .iter()
            .find(|it| !here.contains(it))
            .map_or(Ok(shares), |it| Err(nowhere(it)))
    }

    /// Applies a change to the fleet settings. Call this only while no server is running.
    pub fn configure(disk: &Disk, wish: FleetChange) -> Result<()> {
        let files = FleetFiles::of_home(disk.home());
        let old = Self::load(disk.home())?;
        let new = wish.fleet(old.as_ref(), &files)?;
        for channel in new.iter().flat_map(|new| &new.channels) {
            if disk.home().team(channel)?.is_some() {
                return Err(Error::refused(format!(
                    "#{channel} lands work in a repository on this host, and so cannot be shared"
                )));
            }
        }
        let is_left = |channel: &&ChannelName| {
            new.as_ref()
                .is_none_or(|new| !new.channels.contains(channel))
        };
        disk.channels()?
            .iter()
            .filter(is_left)
            .try_for_each(|channel| stop_sharing(disk, channel))?;
        new.map_or_else(|| files.remove(FLEET), |new| files.write(FLEET, new))
    }
}

pub fn nowhere(channel: &ChannelName) -> Error {
    Error::not_found(format!(
        "#{channel} is to be shared, and no host has it yet"
    ))
    .hint(format!(
        "create it on one, or if that is a typo: desk serve --unshare {channel}"
    ))
}

pub fn not_built() -> Error {
    Error::refused("this desk was built without fleets")
        .hint("install it again with --features nats")
}
