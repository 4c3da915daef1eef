//! What every verb starts from.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use clap::Args;

use super::args::Speaker;
use super::output::{self, Out};
use super::variables::{allows_plaintext, find_home, variable};
use crate::client::{Client, Endpoint};
use crate::ops::{Callable, Reporter};
use crate::runtime::locked;
use crate::{Error, Result};

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The home folder, which holds all data [default: DESK_HOME, else ~/.config/desk]
    #[arg(long, global = true, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    home: Option<PathBuf>,

    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

pub struct Invocation {
    /// A command that needs no home works without one.
    client: Result<Client>,
    pub out: Out,
}

/// Fails if `DESK_API` is set and `DESK_TOKEN` is empty. CI passes a missing secret as an empty
/// variable, and a post to the local home would reach nobody.
fn refuse_empty_token(endpoint: &Endpoint) -> Result<()> {
    if endpoint.api.is_some()
        && endpoint.token.is_none()
        && std::env::var_os("DESK_TOKEN").is_some()
    {
        return Err(
            Error::usage("DESK_API names a server, and DESK_TOKEN is empty")
                .hint("set it, or unset it to use this machine's home"),
        );
    }
    Ok(())
}

impl Invocation {
    pub fn run(globals: &Globals, verb: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut cx = Self::new(globals);
        let result = verb(&mut cx);
        // What was printed before a failure still counts.
        let flushed = cx.out.flush();
        result.and(flushed)
    }

    fn new(globals: &Globals) -> Self {
        // One command may read a damaged file several times.
        let reported = Mutex::new(HashSet::new());
        let reporter: Reporter = Arc::new(move |problem: &Error| {
            if locked(&reported).insert(problem.one_line()) {
                output::warning(&problem.one_line());
            }
        });
        let endpoint = Endpoint {
            api: variable("DESK_API"),
            token: variable("DESK_TOKEN"),
            allows_plaintext: allows_plaintext(),
        };
        let client = refuse_empty_token(&endpoint)
            .and_then(|()| find_home(globals.home.clone()))
            .and_then(|path| Client::open(&path, endpoint, reporter, output::index_progress()));
        let channels = client.as_ref().map(Client::channels_path);
        Self {
            out: Out::new(globals.json, channels.unwrap_or_default()),
            client,
        }
    }

    pub fn client(&self) -> Result<Client> {
        self.client.clone()
    }

    /// The client, speaking as the member that `--as` names.
    pub fn client_as(&self, speaker: Speaker) -> Result<Client> {
        Ok(self.client()?.speaking_as(speaker.handle))
    }

    pub fn call<O: Callable>(&self, operation: O) -> Result<O::Reply> {
        self.client.as_ref().map_err(Error::clone)?.call(operation)
    }
}
