//! The fleet's broker and shared channels. They are saved, so later servers of this home join too.

use std::collections::BTreeSet;
use std::path::PathBuf;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::fs::ids;
use crate::platform::process;
use crate::protocol::api::address;
use crate::protocol::nearest;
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
    /// A NATS credentials file.
    pub creds: Option<PathBuf>,
    /// The certificates by which the broker's own is checked.
    pub ca: Option<PathBuf>,
    /// This host's TLS certificate. It is used only together with `key`.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// A home's fleet settings. This type is not `Debug`, since an address may hold a password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fleet {
    pub host: HostName,
    pub servers: Vec<String>,
    pub credentials: Credentials,
    pub channels: BTreeSet<ChannelName>,
}

/// A change to the fleet settings. Whatever is not given stays as it was.
#[derive(Clone, Default)]
pub struct FleetChange {
    /// The broker's addresses with commas between them, or `off`.
    pub nats: Option<String>,
    pub share: Vec<ChannelName>,
    pub unshare: Vec<ChannelName>,
    pub credentials: Credentials,
    /// Accepts an unencrypted `nats://` address that is not on loopback.
    pub allows_plaintext: bool,
}

fn parse_server(text: &str, allows_plaintext: bool) -> Result<String> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
    let url = url.ok_or_else(|| {
        Error::usage("--nats takes an address such as tls://nats.example.com:4222, or off")
    })?;
    let host = url.host_str().unwrap_or_default();
    if url.scheme() == "nats" && !address::is_loopback(host) && !allows_plaintext {
        return Err(address::plaintext_refusal("messages", host, "tls://"));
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
    let machine = machine.as_ref().map_or("host", Handle::as_str);
    // 17 characters, a hyphen and 6 digits make `HostName::MAX_LEN`.
    let suffix = &ids::hex(1)?[..6];
    let name: HostName = format!("{machine:.17}-{suffix}").parse()?;
    files.write(HOST, name.clone())?;
    Ok(name)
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

    /// Returns the settings after this change, or `None` if the home then is in no fleet.
    fn apply(self, old: Option<&Fleet>, files: &FleetFiles) -> Result<Option<Fleet>> {
        if self.nats.as_deref() == Some("off") {
            return Ok(None);
        }
        if !cfg!(feature = "nats") {
            return Err(not_built());
        }

        let servers = self.servers(old)?;
        let channels = self.channels(old)?;
        let host = own_name(files)?;
        if channels.is_empty() {
            return Ok(None);
        }

        // Another broker must not be shown the old one's credentials.
        let credentials = match old {
            Some(old) if old.servers == servers => self.credentials.or(old.credentials.clone()),
            _ => self.credentials,
        };
        Ok(Some(Fleet {
            host,
            servers,
            credentials,
            channels,
        }))
    }

    fn servers(&self, old: Option<&Fleet>) -> Result<Vec<String>> {
        if let Some(list) = &self.nats {
            return list
                .split(',')
                .map(|text| parse_server(text, self.allows_plaintext))
                .collect();
        }
        match old {
            Some(old) => Ok(old.servers.clone()),
            None => Err(Error::usage("this home is in no fleet yet").hint("add --nats URL")),
        }
    }

    fn channels(&self, old: Option<&Fleet>) -> Result<BTreeSet<ChannelName>> {
        let mut channels = old.map(|old| old.channels.clone()).unwrap_or_default();
        channels.extend(self.share.iter().cloned());
        if channels.is_empty() {
            return Err(Error::usage("no channel is chosen").hint("add --share CHANNEL"));
        }

        for channel in &self.unshare {
            if !channels.contains(channel) {
                let error = Error::not_found(format!("#{channel} is not shared"));
                let meant = nearest(channel.as_str(), &channels);
                return Err(error.hint("see desk doctor").or_meant(meant));
            }
        }
        channels.retain(|channel| !self.unshare.contains(channel));
        Ok(channels)
    }
}

impl Credentials {
    /// Takes each path that is not set from `fallback`.
    fn or(self, fallback: Self) -> Self {
        Self {
            creds: self.creds.or(fallback.creds),
            ca: self.ca.or(fallback.ca),
            cert: self.cert.or(fallback.cert),
            key: self.key.or(fallback.key),
        }
    }
}

impl Fleet {
    pub fn load(home: &Home) -> Result<Option<Self>> {
        FleetFiles::of_home(home).read(FLEET)
    }

    /// Describes the fleet's health for `doctor`. `troubles` has the server's reason for each link
    /// that has lost contact, or the error with which asking the server failed.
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

        let present = disk.channels()?;
        match self
            .channels
            .iter()
            .find(|channel| !present.contains(channel))
        {
            Some(missing) => Err(no_host_has(missing)),
            None => Ok(shares),
        }
    }

    /// Whether a change would leave the fleet settings as they are.
    pub fn is_configured_as(home: &Home, change: FleetChange) -> Result<bool> {
        let old = Self::load(home)?;
        Ok(change.apply(old.as_ref(), &FleetFiles::of_home(home))? == old)
    }

    /// Applies a change to the fleet settings. Call this only while no server is running.
    pub fn configure(disk: &Disk, change: FleetChange) -> Result<()> {
        let files = FleetFiles::of_home(disk.home());
        let old = Self::load(disk.home())?;
        let new = change.apply(old.as_ref(), &files)?;

        let shared = new
            .as_ref()
            .map(|new| new.channels.clone())
            .unwrap_or_default();
        for channel in &shared {
            if disk.home().team(channel)?.is_some() {
                return Err(Error::refused(format!(
                    "#{channel} lands work in a repository on this host, and so cannot be shared"
                )));
            }
        }
        for channel in disk.channels()? {
            if !shared.contains(&channel) {
                stop_sharing(disk, &channel)?;
            }
        }

        match new {
            Some(new) => files.write(FLEET, new),
            None => files.remove(FLEET),
        }
    }
}

pub fn no_host_has(channel: &ChannelName) -> Error {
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
