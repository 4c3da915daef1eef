use std::time::Duration;

use crate::Result;
use crate::cli::args::{ChannelArg, KeyArg, Speaker};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::cli::printer::Printer;
use crate::client::Client;
use crate::ops::{ForwardedEnv, Question, Sink};
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::{Conditions, Post, Posted};
use crate::protocol::{Entry, FileName, Handle, time};

const EXAMPLES: &str = "\
Examples:
  desk ask ops --join --as ci --timeout 20m --json \"@alpha may I deploy?\" | jq -r .body";

/// How often a server is started for one question. One that was just ending as the question was
/// posted has not seen it.
const MAX_SERVER_STARTS: u32 = 3;

/// Post a question, and print the answers to it
///
/// It waits for each member that the question mentions, or else for each that it wakes. An answer is
/// a reply in the question's thread, or a headless agent's answer. With --json, each is one line with
/// id, author and body.
///
/// Exits 3 if an answer does not arrive in time, and 6 if a headless agent failed. If no server is
/// running and one is needed, one is started that stops when the work is done.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    #[command(flatten)]
    text: Text,

    #[command(flatten)]
    speaker: Speaker,

    /// Join the channel first, if you are not a member
    #[arg(long)]
    join: bool,

    #[command(flatten)]
    key: KeyArg,

    /// Stop at the first answer
    #[arg(long)]
    any: bool,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = time::parse_duration)]
    timeout: Duration,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let mut post = Post {
            join: self.join,
            conditions: Conditions {
                key: self.key.key,
                ..Conditions::default()
            },
            ..Post::new(self.channel.name, self.text.body()?)
        };
        let client = client.with_timeout(Some(self.timeout));
        // A running server has an environment of its own, which cron's must not replace.
        let starts_server = cx.may_start_server() && !client.has_lasting_server();
        let mut forwarded_env = None;
        if starts_server {
            forwarded_env = client.forward_env_to_round(&mut post)?;
        }
        let question = Question {
            post,
            any: self.any,
            timeout: self.timeout,
        };

        let mut printer = AnswerPrinter {
            printer: Printer::new(&mut cx.out, FileName::Root),
            client: &client,
            forwarded_env,
            server_starts_left: if starts_server { MAX_SERVER_STARTS } else { 0 },
        };
        client.stream(question, &mut printer)
    }
}

/// Prints the answers, and keeps a server running meanwhile if the question has to wake anyone.
struct AnswerPrinter<'a> {
    printer: Printer<'a>,
    client: &'a Client,
    forwarded_env: Option<ForwardedEnv>,
    server_starts_left: u32,
}

impl AnswerPrinter<'_> {
    fn on_posted(&mut self, posted: &Posted) {
        for warning in &posted.warnings {
            output::warning(warning);
        }
        if posted.wakes.is_empty() {
            self.server_starts_left = 0;
        } else {
            self.ensure_server();
            let asked = Handle::list(&posted.wakes);
            output::progress(format_args!("asked {asked} in {}\n", posted.id));
            self.client.or_report(self.client.require_delivery());
        }
        self.printer.out.exit_with_reader();
    }

    /// A failure is only reported, since the question is posted and may still be answered.
    fn ensure_server(&mut self) {
        if self.server_starts_left > 0 && !self.client.is_served() {
            self.server_starts_left -= 1;
            let started = self.client.ensure_server(self.forwarded_env.as_ref());
            self.client.or_report(started);
        }
    }
}

impl Sink for AnswerPrinter<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.printer.show(entry)
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        if let Preface::Posted(posted) = preface {
            self.on_posted(&posted);
        }
        Ok(())
    }

    /// This is called after each look for answers.
    fn flush(&mut self) -> Result<()> {
        self.printer.flush()?;
        self.ensure_server();
        Ok(())
    }
}
