//! `desk serve` and `ta serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::invocation::Invocation;
use super::output::Mode;
use super::{complete, output, variables};
use crate::ops::{ChangeFleet, Credentials, FleetChange, StopServer};
use crate::platform::process;
use crate::protocol::ChannelName;
use crate::server::Options;
use crate::{Error, Result, client};

const EXAMPLES: &str = "\
Examples:
  desk serve --detach
  desk serve --status || echo \"nobody is being woken\"";

/// Run the server that wakes sessions
///
/// It delivers what was posted while it was down, then each message as it lands. Once ready it
/// prints `listening on URL`. SIGTERM or Ctrl-C stops it cleanly.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The port; 0 picks a free one [default: 5173, or a free one if that is taken]
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = parse_host)]
    host: IpAddr,

    /// Run in the background, logging to state/server.log in the home. A running server is left as it is
    #[arg(long)]
    detach: bool,

    /// Exit once nothing is running or can be delivered now
    #[arg(long)]
    until_idle: bool,

    #[command(flatten)]
    fleet: FleetArgs,

    /// Print the running server's address, or exit 4 if none answers
    #[arg(long, conflicts_with_all = ["port", "host", "detach", "until_idle", "stop", "restart", "nats", "share", "unshare"])]
    status: bool,

    /// Stop this home's server, and wait until it has exited
    #[arg(long, conflicts_with_all = ["port", "host", "detach", "until_idle", "nats", "share", "unshare"])]
    stop: bool,

    /// Replace this home's server with one in the background, at the same address. Do this after an upgrade
    #[arg(long, conflicts_with_all = ["port", "host", "until_idle", "stop", "nats", "share", "unshare"])]
    restart: bool,

    /// This process is the background half of --detach
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(Debug, clap::Args)]
struct FleetArgs {
    /// Share channels through this NATS server from now on; off stops sharing. Needs the nats
    /// feature
    #[arg(long, value_name = "URL")]
    nats: Option<String>,

    /// Share these channels too
    #[arg(long, value_name = "CHANNEL", num_args = 1.., add = ArgValueCandidates::new(complete::channels))]
    share: Vec<ChannelName>,

    /// Stop sharing these channels
    #[arg(long, value_name = "CHANNEL", num_args = 1.., add = ArgValueCandidates::new(complete::channels))]
    unshare: Vec<ChannelName>,

    /// A NATS credentials file
    #[arg(long, value_name = "FILE")]
    nats_creds: Option<PathBuf>,

    /// The certificate authority of the NATS server [default: the system's]
    #[arg(long, value_name = "FILE")]
    nats_ca: Option<PathBuf>,

    /// This host's TLS certificate for NATS
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,

    /// The private key for --nats-cert
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?;
        if self.status {
            return status(cx);
        }
        if self.stop {
            return stop(cx);
        }
        if self.restart {
            let url = client.restart_server()?;
            return print_address(cx, &url);
        }

        // The background half of `--detach` does not warn, since its parent has done so.
        if !self.host.is_loopback() && !self.detached {
            output::warning(
                "other machines can reach this address, and the token crosses the network in clear",
            );
        }
        let fleet_change = self.fleet.into_change()?;
        if !fleet_change.is_empty() {
            client.call(ChangeFleet(fleet_change))?;
        }

        let mut options = Options {
            host: self.host,
            port: self.port,
            until_idle: self.until_idle,
            ..Options::default()
        };
        if self.detach {
            let url = client.serve_detached(&options)?;
            return print_address(cx, &url);
        }
        if self.detached {
            process::leave_terminal();
            // The command that started us writes the forwarded environments to our stdin.
            options.forwarded_envs =
                serde_json::from_reader(std::io::stdin().lock()).unwrap_or_default();
        }

        let reporter = Arc::new(|problem: &Error| output::warning(&problem.one_line()));
        client.serve(&options, self.detached, reporter, |url| {
            // A closed stdout is no reason to stop serving.
            let _ = print_address(cx, url);
        })
    }
}

impl FleetArgs {
    fn into_change(self) -> Result<FleetChange> {
        let credentials = Credentials {
            creds: existing_file(self.nats_creds)?,
            ca: existing_file(self.nats_ca)?,
            cert: existing_file(self.nats_cert)?,
            key: existing_file(self.nats_key)?,
        };
        Ok(FleetChange {
            nats: self.nats,
            share: self.share,
            unshare: self.unshare,
            credentials,
            allows_plaintext: variables::allows_plaintext(),
        })
    }
}

/// If a file is named, checks that it exists, and returns its absolute path.
fn existing_file(path: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let Some(path) = path else {
        return Ok(None);
    };
    let missing = |cause| Error::refused(format!("cannot find {}: {cause}", path.display()));
    path.metadata().map_err(missing)?;
    let absolute = std::path::absolute(&path).map_err(missing)?;
    Ok(Some(absolute))
}

fn parse_host(text: &str) -> Result<IpAddr> {
    let address = match text {
        "localhost" => "127.0.0.1",
        _ => text.trim_matches(['[', ']']),
    };
    address
        .parse()
        .map_err(|_| Error::usage("give an IP address, or localhost"))
}

fn status(cx: &mut Invocation) -> Result<()> {
    let answer = cx.client()?.server_url();
    if let Ok(url) = &answer {
        let line = format!("{}{url}", client::READY_PREFIX);
        return cx.out.result(&json!({ "running": true, "url": url }), line);
    }
    if cx.out.mode == Mode::Json {
        cx.out.json(&json!({ "running": false }))?;
    }
    answer.map(drop)
}

fn stop(cx: &mut Invocation) -> Result<()> {
    let stopped = cx.call(StopServer {})?.stopped;
    let line = if stopped {
        "stopped the server"
    } else {
        "no server was running"
    };
    cx.out.result(&json!({ "stopped": stopped }), line)
}

fn print_address(cx: &mut Invocation, url: &str) -> Result<()> {
    let line = format!("{}{url}", client::READY_PREFIX);
    cx.out.result(&json!({ "url": url }), line)?;
    cx.out.flush()
}
