use std::time::Duration;

use crate::Result;
use crate::cli::args::{ChannelArg, KeyArg, Speaker};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::ops::Question;
use crate::protocol::api::wire::{Conditions, Post};
use crate::protocol::{FileName, time};

/// Post a question, and print the answers to it
///
/// The command waits for each session that the question wakes. It waits for supervisors and members
/// with no session only if the question names them. An answer is a reply in the question's thread,
/// or a headless agent's answer to it. Exits 3 if an answer does not arrive in time, and 6 if a
/// headless agent failed.
#[derive(Debug, clap::Args)]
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
        let post = Post {
            join: self.join,
            conditions: Conditions {
                key: self.key.key,
                ..Conditions::default()
            },
            ..Post::new(self.channel.name, self.text.body()?)
        };
        let question = Question {
            post,
            any: self.any,
            timeout: self.timeout,
        };

        let mut printer = Printer::new(&mut cx.out, FileName::Root);
        printer.poster = Some(client.clone());
        client.stream(question, &mut printer)
    }
}
