//! What a team's file may say about its sandbox, and what a system can enforce.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::protocol::api::address;
use crate::protocol::text;
use crate::{Error, Result};

/// The mechanism that confines a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Namespaces,
    /// For a Linux on which user namespaces are turned off.
    Landlock,
    Seatbelt,
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "Linux namespaces",
            Self::Landlock => "Landlock and seccomp",
            Self::Seatbelt => "Seatbelt",
        })
    }
}

/// How much of a member runs in the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confinement {
    Nothing,
    /// The program stays outside with its sign-in, and sends its shell commands in.
    Commands,
    /// The whole program runs inside.
    Process,
}

/// A host, or `*.` and a domain. With no port, it allows ports 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    name: String,
    port: Option<u16>,
}

const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_HOST_BYTES: usize = 260;

impl HostPattern {
    /// Whether a request for `wanted` is one that this entry allows.
    pub fn covers(&self, wanted: &Self) -> bool {
        let has_name = match self.name.strip_prefix('*') {
            Some(domain) => wanted.name.ends_with(domain),
            None => self.name == wanted.name || (self.is_localhost() && wanted.is_localhost()),
        };
        let has_port = match self.port {
            Some(_) => self.port == wanted.port,
            None => wanted.has_web_port(),
        };
        has_name && has_port
    }

    /// The shortest entry of `network` that allows this host.
    #[must_use]
    pub fn as_entry(&self) -> Self {
        let mut entry = self.clone();
        if self.has_web_port() && !self.is_localhost() {
            entry.port = None;
        }
        entry
    }

    /// The port, if this is a server on the user's own loopback.
    pub fn local_port(&self) -> Option<u16> {
        if self.is_localhost() { self.port } else { None }
    }

    pub fn is_loopback(&self) -> bool {
        address::is_loopback(&self.name)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn is_localhost(&self) -> bool {
        matches!(self.name.as_str(), "localhost" | "127.0.0.1" | "[::1]")
    }

    fn has_web_port(&self) -> bool {
        self.port.is_none_or(|port| WEB_PORTS.contains(&port))
    }
}

fn is_host_name(name: &str) -> bool {
    if let Some(address) = name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        return address.parse::<std::net::Ipv6Addr>().is_ok();
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    name.strip_prefix("*.")
        .unwrap_or(name)
        .split('.')
        .all(is_label)
}

impl FromStr for HostPattern {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let refusal = || {
            let given = text::excerpt(given, 80);
            Error::refused(format!(
                "\"{given}\" is not a host such as example.com, *.example.com or localhost:5432"
            ))
        };
        let (name, port) = match given.rsplit_once(':') {
            // The colons inside `[::1]` start no port.
            Some((name, port)) if !given.ends_with(']') => {
                let port: std::num::NonZeroU16 = port.parse().map_err(|_| refusal())?;
                (name, Some(port.get()))
            }
            _ => (given, None),
        };
        if name.len() > MAX_HOST_BYTES || !is_host_name(name) {
            return Err(refusal());
        }
        Ok(Self {
            name: name.to_ascii_lowercase(),
            port,
        })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(host: HostPattern) -> Self {
        host.to_string()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}:{port}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The key `network` of a team's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "NetworkKey", into = "NetworkKey")]
pub enum Network {
    /// These hosts, and those that the set-up and the check have used on the user's own commit.
    Hosts(Vec<HostPattern>),
    Open,
    /// Only the set-up reaches any host.
    Closed,
}

impl Default for Network {
    fn default() -> Self {
        Self::Hosts(Vec::new())
    }
}

impl Network {
    pub fn hosts(&self) -> &[HostPattern] {
        match self {
            Self::Hosts(hosts) => hosts,
            Self::Open | Self::Closed => &[],
        }
    }
}

/// The form that [`Network`] has in the file.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of hosts")]
enum NetworkKey {
    Switch(bool),
    Hosts(Vec<String>),
}

impl TryFrom<NetworkKey> for Network {
    type Error = Error;

    fn try_from(key: NetworkKey) -> Result<Self> {
        let names = match key {
            NetworkKey::Switch(true) => return Ok(Self::Open),
            NetworkKey::Switch(false) => return Ok(Self::Closed),
            NetworkKey::Hosts(names) => names,
        };
        let hosts: Vec<HostPattern> = names
            .iter()
            .map(|name| name.parse())
            .collect::<Result<_>>()?;
        if let Some(host) = hosts
            .iter()
            .find(|host| host.is_localhost() && host.port.is_none())
        {
            return Err(Error::refused(format!(
                "{host} needs a port, as in localhost:5432"
            )));
        }
        Ok(Self::Hosts(hosts))
    }
}

impl From<Network> for NetworkKey {
    fn from(network: Network) -> Self {
        match network {
            Network::Open => Self::Switch(true),
            Network::Closed => Self::Switch(false),
            Network::Hosts(hosts) => Self::Hosts(hosts.into_iter().map(String::from).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_covers_its_own_name_and_ports() {
        for (entry, wanted, is_covered) in [
            ("example.com", "EXAMPLE.com:443", true),
            ("example.com", "example.com:22", false),
            ("example.com", "www.example.com:443", false),
            ("example.com:8080", "example.com:443", false),
            ("*.example.com", "a.b.example.com:80", true),
            ("*.example.com", "notexample.com:80", false),
            ("localhost:5432", "127.0.0.1:5432", true),
            ("localhost:5432", "[::1]:5433", false),
        ] {
            let entry: HostPattern = entry.parse().unwrap();
            assert_eq!(
                entry.covers(&wanted.parse().unwrap()),
                is_covered,
                "{entry} {wanted}"
            );
        }
    }

    #[test]
    fn an_address_or_a_bare_wildcard_is_no_host() {
        for text in [
            "https://example.com",
            "example.com/path",
            "*",
            "a b",
            "a:0",
            "a..b",
            "",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
