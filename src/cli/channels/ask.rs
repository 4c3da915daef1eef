use std::time::Duration;

use crate::cli::args::{InChannel, Key, Speaker};
use crate::cli::context::Context;
use crate::cli::input::Text;
use crate::cli::output;
use crate::cli::transcript::Transcript;
use crate::client::Wanted;
use crate::ops::members;
use crate::protocol::wire::{Conditions, Post, Posted};
use crate::protocol::{FileName, Handle, time};
use crate::{Error, Result};

/// Post a question, and print the answers to it
///
/// It waits for each session that it wakes; for supervisors and members with no session, only if it
/// names them. An answer is a reply in its thread, or a headless agent's answer to it. Exits 3 if
/// one is missing in time, and 6 if a headless agent failed.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    #[command(flatten)]
    text: Text,

    #[command(flatten)]
    speaker: Speaker,

    /// Become a member first, if you are none
    #[arg(long)]
    join: bool,

    #[command(flatten)]
    key: Key,

    /// Stop at the first answer
    #[arg(long)]
    any: bool,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = time::parse_duration)]
    timeout: Duration,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let client = cx.client()?;
        if client.is_remote() {
            return Err(
                Error::refused("ask works on this machine's home only").hint("unset DESK_TOKEN")
            );
        }
        let post = Post {
            identity: self.speaker.identity(&cx.home()?)?,
            conditions: Conditions { key: self.key.key, if_latest: None },
            ..Post::new(self.channel.name, self.text.body()?)
        };
        if self.join {
            members::join(client.disk(), &post.channel, &post.identity)?;
        }
        let posted = |posted: &Posted| {
            super::post::warn(&client, posted);
            if !posted.wakes.is_empty() {
                output::progress(format_args!(
                    "asked {} in {}\n",
                    Handle::list(&posted.wakes),
                    posted.id
                ));
            }
        };
        let mut transcript = Transcript::new(&mut cx.out, FileName::Root);
        client.ask_channel(
            post,
            Wanted { any: self.any, timeout: self.timeout },
            posted,
            &mut transcript,
        )
    }
}
