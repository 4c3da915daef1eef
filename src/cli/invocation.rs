//! The context that every verb runs in: a client for the home, and stdout.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use clap::Args;

use super::args::{Speaker, is_read_by_model};
use super::missing_home;
use super::output::{self, Out};
use super::variables::{allows_plaintext, find_home, named_home, variable};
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

    /// Print no confirmations, hints or progress; warnings and errors stay
    #[arg(long, short, global = true)]
    quiet: bool,

    /// Run as if started in this folder
    #[arg(id = "directory", short = 'C', global = true, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: Option<PathBuf>,
}

/// Does what `-C` asks.
pub fn enter(directory: &Path) -> Result<()> {
    std::env::set_current_dir(directory)
        .map_err(|cause| Error::failed(format!("cannot enter {}: {cause}", directory.display())))
}

pub struct Invocation {
    /// An error is kept until the client is needed, so that some commands work without a home.
    client: Result<Client>,
    /// Whether the verb has worked on the home, as against a server that a token is for.
    has_used_home: Cell<bool>,
    /// Whether `--home` names another home than the environment does.
    is_other_home: bool,
    pub out: Out,
}

impl Invocation {
    /// Runs a verb, and then flushes stdout. If both fail, the verb's error is returned.
    pub fn run(globals: &Globals, verb: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if globals.quiet {
            output::be_quiet();
        }
        if let Some(directory) = &globals.directory {
            enter(directory)?;
        }

        let mut cx = Self::new(globals);
        let result = verb(&mut cx);
        // Flush even after a failure, since the verb may have printed results before it failed.
        let flushed = cx.out.flush();
        if cx.has_used_home.get()
            && let Some(path) = named_home(globals.home.clone())
        {
            missing_home::explain(&path, &result)?;
        }
        result?;
        flushed
    }

    fn new(globals: &Globals) -> Self {
        let client = open_client(globals);
        let channels_path = client
            .as_ref()
            .map(Client::channels_path)
            .unwrap_or_default();
        Self {
            out: Out::new(globals.json, channels_path),
            client,
            has_used_home: Cell::new(false),
            is_other_home: find_home(globals.home.clone()) != find_home(None),
        }
    }

    pub fn client(&self) -> Result<Client> {
        self.use_client().cloned()
    }

    fn use_client(&self) -> Result<&Client> {
        let client = self.client.as_ref().map_err(Error::clone)?;
        self.has_used_home.set(!client.has_named_server());
        Ok(client)
    }

    /// Whether a verb that agents may run unasked can start a server. It cannot for a home of an
    /// agent's choosing, since the agent could have written that home, with commands for it to run.
    pub fn may_start_server(&self) -> bool {
        !(self.is_other_home && is_read_by_model())
    }

    /// The client, speaking as the member that `--as` names.
    pub fn client_as(&self, speaker: Speaker) -> Result<Client> {
        Ok(self.client()?.speaking_as(speaker.handle))
    }

    pub fn call<O: Callable>(&self, operation: O) -> Result<O::Reply> {
        self.use_client()?.call(operation)
    }
}

fn open_client(globals: &Globals) -> Result<Client> {
    let endpoint = endpoint_from_environment()?;
    let home = find_home(globals.home.clone())?;
    Client::open(
        &home,
        endpoint,
        warning_reporter(),
        output::index_progress(),
    )
}

fn endpoint_from_environment() -> Result<Endpoint> {
    let api = variable("DESK_API");
    let token = variable("DESK_TOKEN");

    // CI passes a missing secret as an empty variable. If that counted as unset, a post would go to
    // the local home, and reach nobody.
    let is_token_empty = token.is_none() && std::env::var_os("DESK_TOKEN").is_some();
    if api.is_some() && is_token_empty {
        return Err(
            Error::usage("DESK_API names a server, and DESK_TOKEN is empty")
                .hint("set it, or unset it to use this machine's home"),
        );
    }
    Ok(Endpoint {
        api,
        token,
        allows_plaintext: allows_plaintext(),
    })
}

/// Prints each problem as a warning, but only once: a command may read a damaged file several times.
fn warning_reporter() -> Reporter {
    let reported = Mutex::new(HashSet::new());
    Arc::new(move |problem: &Error| {
        let is_new = locked(&reported).insert(problem.one_line());
        if is_new {
            output::warning(&problem.one_line());
        }
    })
}
