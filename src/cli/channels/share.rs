use clap_complete::ArgValueCandidates;

use super::post::print_posted;
use super::target::MessageArgs;
use crate::Result;
use crate::cli::args::Speaker;
use crate::cli::complete;
use crate::cli::input::{Text, without_message_alias};
use crate::cli::invocation::Invocation;
use crate::ops::Share;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::{ChannelName, Conversation};

/// Quote a message in another channel, with an optional comment, and print the new id
///
/// Mentions inside the quote wake nobody. Those in the comment count as in any post. The comment is
/// read from stdin only if it is given as -.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paragraphs", without_message_alias))]
pub struct Args {
    #[command(flatten)]
    target: MessageArgs,

    /// The channel to post the quote in
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    to: ChannelName,

    #[command(flatten)]
    comment: Text,

    #[command(flatten)]
    speaker: Speaker,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let from = MessageRef::from(self.target);
        let comment = self.comment.optional_body()?;
        let posted = client.call(Share {
            from,
            to: self.to.clone(),
            comment,
            id: None,
            after: None,
        })?;
        print_posted(cx, &Conversation::root(&self.to), &posted)
    }
}
