use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::args::text;
use super::input::Text;
use super::invocation::Invocation;
use super::{complete, output};
use crate::error::Kind;
use crate::ops::{Tell, Told, Whom};
use crate::{Error, Result};

/// Tell sessions something, with no channel to set up; their replies come to the inbox
///
/// Each session gets a channel of its own with you, named dm-NAME. If no server is running, one is
/// started that stops when the work is done.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "desk tell [OPTIONS] <NAME>... <TEXT>\n       desk tell [OPTIONS] --all <TEXT>"
)]
pub struct Args {
    /// The sessions' names, and then the text as one argument; - reads it from stdin
    #[arg(value_name = "NAME|TEXT", required = true, value_parser = text::<String>,
        add = ArgValueCandidates::new(complete::sessions))]
    words: Vec<String>,

    /// Tell every session
    #[arg(long)]
    all: bool,

    /// Interrupt their turns, and go before their other work
    #[arg(long)]
    interrupt: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Self {
            mut words,
            all,
            interrupt,
        } = self;
        let text = words.split_off(if all {
            0
        } else {
            words.len().saturating_sub(1)
        });
        let whom = match all {
            true => Whom::All,
            false if words.is_empty() => {
                return Err(Error::usage("give a session's name, and then the text")
                    .hint("desk tell NAME \"TEXT\", or desk tell --all \"TEXT\""));
            }
            false => Whom::Named(
                words
                    .iter()
                    .map(|name| name.parse())
                    .collect::<Result<_>>()?,
            ),
        };
        let client = cx.client()?;
        let told = client.call(Tell {
            whom,
            body: Text::of_words(text).body()?,
            interrupt,
        });
        let told = told.map_err(|error| match error.kind {
            Kind::NotFound if !all => error.hint(
                "the text must be one argument, so put it in quotes; desk status has the names",
            ),
            _ => error,
        })?;
        for Told {
            session,
            channel,
            posted,
        } in &told
        {
            posted
                .warnings
                .iter()
                .for_each(|warning| output::warning(warning));
            let report = json!({"name": session, "channel": channel, "id": posted.id});
            cx.out
                .result(&report, format_args!("told {session} in #{channel}"))?;
        }
        cx.out.flush()?;
        cx.out
            .hint_if_terminal("replies come to: desk channels inbox");
        client
            .ensure_server(None)
            .map_err(|error| error.hint("the text has been posted all the same"))
    }
}
