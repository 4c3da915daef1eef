//! `desk serve`

use std::net::IpAddr;
use std::path::PathBuf;

use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::args::Speaker;
use super::context::Context;
use super::{complete, output, variables};
use crate::client::detach::Starter;
use crate::client::{self, Client};
use crate::platform::{process, signals};
use crate::ports::Parts;
use crate::protocol::ChannelName;
use crate::server::{self, Options, Server};
use crate::store::{Credentials, FleetChange};
use crate::{Error, Result, runtime};

/// Run the server that wakes sessions
///
/// It delivers what was posted while it was down, then each message as it lands. Once ready it
/// prints `listening on URL`. SIGTERM or Ctrl-C stops it cleanly.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The port; 0 picks a free one [default: 5173, or a free one if that is taken]
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = host)]
    host: IpAddr,

    /// Go on in the background, logging to state/server.log in the home
    #[arg(long)]
    detach: bool,

    /// Exit once nothing is running or can be delivered now
    #[arg(long)]
    until_idle: bool,

    #[command(flatten)]
    fleet: FleetArgs,

    /// Stop this home's server, and wait until it has gone
    #[arg(long, conflicts_with_all = ["port", "host", "detach", "until_idle", "nats", "share", "unshare"])]
    stop: bool,

    /// This process is the background half of --detach
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(Debug, clap::Args)]
struct FleetArgs {
    /// Share channels through this NATS server, from now on; off leaves. Needs the nats feature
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

    /// This host's certificate
    #[arg(long, value_name = "FILE", requires = "nats_key")]
    nats_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl FleetArgs {
    fn wish(self) -> Result<FleetChange> {
        let find = |file: Option<PathBuf>| {
            let missing = |path: &PathBuf, cause| {
                Error::refused(format!("cannot find {}: {cause}", path.display()))
            };
            file.map(|path| {
                path.metadata()
                    .and_then(|_| std::path::absolute(&path))
                    .map_err(|cause| missing(&path, cause))
            })
            .transpose()
        };
        let credentials = Credentials {
            creds: find(self.nats_creds)?,
            ca: find(self.nats_ca)?,
            cert: find(self.nats_cert)?,
            key: find(self.nats_key)?,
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

fn host(text: &str) -> Result<IpAddr> {
    let address = if text == "localhost" { "127.0.0.1" } else { text.trim_matches(['[', ']']) };
    address.parse().map_err(|_| Error::usage("give an IP address, or localhost"))
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let client = cx.client()?;
        let mut options = Options {
            host: self.host,
            port: self.port,
            until_idle: self.until_idle,
            ..Options::default()
        };
        if self.stop {
            let stopped = client.stop_server()?;
            let line = if stopped { "stopped the server" } else { "no server was running" };
            return cx.out.result(&json!({ "stopped": stopped }), line);
        }
        if !self.host.is_loopback() && !self.detached {
            output::warning(
                "other machines can reach this address, and the token crosses the network in clear",
            );
        }
        let wish = self.fleet.wish()?;
        if !wish.is_empty() {
            client.join_fleet(&Speaker::default().identity(&cx.home()?)?, wish)?;
        }
        if self.detach {
            let is_operator = Speaker::default().identity(&cx.home()?)?.session_id.is_none();
            let starter = if is_operator { Starter::User } else { Starter::Command };
            let url = client::detach::start(client.disk().home(), &options, starter)?;
            return announce(cx, &url);
        }
        if self.detached {
            process::leave_terminal();
            options.loan = serde_json::from_reader(std::io::stdin().lock()).ok();
        }
        serve(cx, &client, options)
    }
}

fn announce(cx: &mut Context, url: &str) -> Result<()> {
    cx.out.result(&json!({ "url": url }), format_args!("{}{url}", client::detach::READY))?;
    cx.out.flush()
}

fn serve(cx: &mut Context, client: &Client, options: Options) -> Result<()> {
    if !options.until_idle {
        client.displace_temporary_server()?;
    }
    let home =
        server::logged(&client.disk().home().with_reporter(std::sync::Arc::new(|problem| {
            output::warning(&problem.one_line());
        })));
    let runtime = runtime::new()?;
    let served = runtime.block_on(async {
        let interrupted = signals::interrupted()?;
        let server = Server::start(home.clone(), Parts::standard(&home), options).await?;
        // Nobody listening is no reason to stop serving.
        let _ = announce(cx, &server.url());
        server.run(interrupted).await
    });
    // A request that waits on a lock must not keep us from exiting.
    runtime.shutdown_background();
    served
}
