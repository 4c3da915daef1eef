use clap_complete::ArgValueCandidates;

use super::target::Pick;
use crate::Result;
use crate::cli::complete;
use crate::cli::context::Context;
use crate::cli::input::Text;
use crate::ops::message::{lookup, share};
use crate::protocol::wire::{Post, Target};
use crate::protocol::{ChannelName, Conversation};

/// Quote a message in another channel, with an optional comment, and print the new id
///
/// Mentions inside the quote wake nobody. Those in the comment count as in any post. The comment is
/// read from stdin only if it is given as -.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pick: Pick,

    /// The channel to post it in
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    to: ChannelName,

    #[command(flatten)]
    comment: Text,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (client, Target { channel, thread, id, identity }) =
            (cx.client()?, self.pick.target(cx)?);
        let entry =
            lookup::message(client.local_disk()?, &Conversation::new(&channel, thread), &id)?;
        let comment = (!self.comment.is_absent()).then(|| self.comment.body()).transpose()?;
        let body = share::quote(client.disk(), &entry, comment.as_ref())?;
        let posted = client.post(Post { identity, ..Post::new(self.to.clone(), body) })?;
        super::announce(cx, &Conversation::root(&self.to), &posted)
    }
}
