//! `desk tell`

use std::ffi::OsString;

use clap_complete::ArgValueCandidates;
use serde_json::json;

use super::args::text;
use super::complete;
use super::input::{Text, TextFlags};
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
    #[arg(value_name = "NAME|TEXT", required_unless_present = "all", add = ArgValueCandidates::new(complete::sessions))]
    words: Vec<OsString>,

    #[command(flatten)]
    text: TextFlags,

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
            (Whom::All, Text::new(self.words, self.text)?)
        } else {
            split_names_from_text(self.words, self.text)?
        };
        let has_several_names = matches!(&whom, Whom::Named(names) if names.len() > 1);
        let client = cx.client()?;
        let tell = Tell {
            whom,
            body: text.body()?,
            interrupt: self.interrupt,
        };
        let recipients = client.call(tell).map_err(|error| match error.kind {
            // A word of an unquoted text may have been taken for a name.
            Kind::NotFound if has_several_names => error.hint(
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

/// Unless a flag gives the text, it is the last word. The other words name sessions.
fn split_names_from_text(mut words: Vec<OsString>, flags: TextFlags) -> Result<(Whom, Text)> {
    let text_words = if flags.are_given() {
        Vec::new()
    } else if words.len() >= 2 {
        words.split_off(words.len() - 1)
    } else {
        return Err(Error::usage("give a session's name, and then the text")
            .hint("desk tell NAME \"TEXT\", or desk tell --all \"TEXT\""));
    };
    let names = words
        .iter()
        .map(|name| text(&name.to_string_lossy()))
        .collect::<Result<_>>()?;
    Ok((Whom::Named(names), Text::new(text_words, flags)?))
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
