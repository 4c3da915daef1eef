//! `desk tell`

use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::args::text;
use super::complete;
use super::input::Text;
use super::invocation::Invocation;
use super::output::{self, Out};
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
        let (whom, text) = if self.all {
            (Whom::All, Text::from_words(self.words))
        } else {
            split_names_from_text(self.words)?
        };
        let client = cx.client()?;
        let tell = Tell {
            whom,
            body: text.body()?,
            interrupt: self.interrupt,
        };
        let recipients = client.call(tell).map_err(|error| match error.kind {
            // A word of an unquoted text may have been taken for a name.
            Kind::NotFound if !self.all => error.hint(
                "the text must be one argument, so put it in quotes; desk status has the names",
            ),
            _ => error,
        })?;

        for told in &recipients {
            print_told(&mut cx.out, told)?;
        }
        cx.out.flush()?;
        cx.out
            .hint_if_terminal("replies come to: desk channels inbox");
        client
            .ensure_server(None)
            .map_err(|error| error.hint("the text has been posted all the same"))
    }
}

/// The last word is the text, and those before it name sessions.
fn split_names_from_text(mut words: Vec<String>) -> Result<(Whom, Text)> {
    if words.len() < 2 {
        return Err(Error::usage("give a session's name, and then the text")
            .hint("desk tell NAME \"TEXT\", or desk tell --all \"TEXT\""));
    }
    let text = words.split_off(words.len() - 1);
    let names = words
        .iter()
        .map(|name| name.parse())
        .collect::<Result<_>>()?;
    Ok((Whom::Named(names), Text::from_words(text)))
}

fn print_told(out: &mut Out, told: &Told) -> Result<()> {
    let Told {
        session,
        channel,
        posted,
    } = told;
    for warning in &posted.warnings {
        output::warning(warning);
    }
    let report = json!({"name": session, "channel": channel, "id": posted.id});
    out.result(&report, format_args!("told {session} in #{channel}"))
}
