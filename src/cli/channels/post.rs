use std::path::PathBuf;

use serde::Serialize;

use crate::cli::args::{self, ChannelArg, KeyArg, Speaker};
use crate::cli::input::{self, Text};
use crate::cli::invocation::Invocation;
use crate::cli::output::{self, Out};
use crate::cli::printer::Printer;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{NewFile, Post, PostFiles, Reading, Selection};
use crate::protocol::api::queries::After;
use crate::protocol::api::wire::{Conditions, Posted};
use crate::protocol::{Body, Conversation, MessageId};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  desk post ops \"@alpha why is CI red?\"
  tail nightly.log | desk post ops -q --join --as nightly \"@human the log ends with:\" -
  desk post ops --as nightly --key \"failed-$(date +%F)\" --attach nightly.log \"@alpha it failed\" ||
      [ $? = 5 ]  # at most once a day";

/// Post a message, and print its id
///
/// @name wakes that member, @channel wakes all members, and @human is for the operator. With no
/// mention, the channel's routing decides. Once this exits 0 the message is on disk, whether or
/// not a server is running.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    #[command(flatten)]
    text: Text,

    /// Reply under this message
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,

    #[command(flatten)]
    speaker: Speaker,

    /// Join the channel first, if you are not a member
    #[arg(long)]
    join: bool,

    /// Interrupt the recipients' turns, and go before their other work
    #[arg(long)]
    interrupt: bool,

    /// Attach a file of up to 25 MiB; - is stdin. May be repeated, and makes the text optional. desk
    /// channels file fetches it
    #[arg(long, value_name = "FILE", value_parser = args::path(), value_hint = clap::ValueHint::FilePath)]
    attach: Vec<PathBuf>,

    #[command(flatten)]
    key: KeyArg,

    /// Post only if this message is still the latest; otherwise print what you missed, and exit 5
    #[arg(long, value_name = "ID")]
    if_latest: Option<MessageId>,
}

#[derive(Serialize)]
struct PostReport<'a> {
    channel: &'a str,
    thread: Option<&'a MessageId>,
    #[serde(flatten)]
    posted: &'a Posted,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?.speaking_as(self.speaker.handle.clone());
        let conversation = Conversation::new(&self.channel.name, self.thread.clone());
        let text = self.read_text()?;

        let posted = self.send(&client, &conversation, text);
        if let Err(error) = &posted
            && error.kind == Kind::Conflict
            && let Some(latest) = self.if_latest
        {
            // The conflict is the error to report, even if the missed messages cannot be printed.
            let _ = print_missed(&mut cx.out, &client, &conversation, latest);
        }
        print_posted(cx, &conversation, &posted?)
    }

    /// Reads the message's text. Returns `None` for a post that has only attachments. Fails if
    /// stdin is named more than once, since it can be read only once.
    fn read_text(&self) -> Result<Option<Body>> {
        if self.attach.is_empty() {
            return self.text.body().map(Some);
        }

        let mut stdin_uses = self
            .attach
            .iter()
            .filter(|path| input::is_stdin(path))
            .count();
        if self.text.names_stdin() {
            stdin_uses += 1;
        }
        if stdin_uses > 1 {
            return Err(Error::usage(
                "stdin can be only one of the text and the attachments",
            ));
        }
        self.text.optional_body()
    }

    fn send(
        &self,
        client: &Client,
        conversation: &Conversation,
        text: Option<Body>,
    ) -> Result<Posted> {
        let files: Vec<NewFile> = self
            .attach
            .iter()
            .map(|path| input::open_attachment(path))
            .collect::<Result<_>>()?;
        let conditions = Conditions {
            key: self.key.key.clone(),
            if_latest: self.if_latest.clone(),
            is_agreed: false,
        };
        match text {
            Some(body) if files.is_empty() => client.call(Post {
                thread: self.thread.clone(),
                join: self.join,
                interrupt: self.interrupt,
                conditions,
                ..Post::new(self.channel.name.clone(), body)
            }),
            text => client.call(PostFiles {
                conversation: conversation.clone(),
                text,
                files,
                join: self.join,
                interrupt: self.interrupt,
                conditions,
                id: None,
                after: None,
            }),
        }
    }
}

/// Prints what has been posted after `latest`.
fn print_missed(
    out: &mut Out,
    client: &Client,
    conversation: &Conversation,
    latest: MessageId,
) -> Result<()> {
    let thread = conversation.file.parent();
    // If `latest` is the thread's parent, then every reply was missed. The parent is not in the
    // thread's own file, so it cannot serve as the starting point.
    let since = if thread == Some(&latest) {
        None
    } else {
        Some(After::Message(latest))
    };
    let missed = Reading {
        channel: conversation.channel.clone(),
        thread: thread.cloned(),
        selection: Selection {
            since,
            ..Selection::default()
        },
    };
    client.stream(missed, &mut Printer::new(out, conversation.file.clone()))
}

/// Prints the new message's id on stdout, and any warnings for its author on stderr.
pub fn print_posted(
    cx: &mut Invocation,
    conversation: &Conversation,
    posted: &Posted,
) -> Result<()> {
    for warning in &posted.warnings {
        output::warning(warning);
    }
    if !posted.wakes.is_empty()
        && let Err(cause) = cx.client()?.require_delivery()
    {
        output::hint(&format!(
            "saved, but nobody is woken yet, since {}",
            cause.one_line()
        ));
    }

    let report = PostReport {
        channel: conversation.channel.as_str(),
        thread: conversation.file.parent(),
        posted,
    };
    // If printing fails, the command fails although the message is posted. The hint says so, or the
    // caller might send it again.
    let printed = cx
        .out
        .result(&report, &posted.id)
        .and_then(|()| cx.out.flush());
    printed.map_err(|error| {
        error.hint(format!(
            "the post has landed all the same, as {}",
            posted.id
        ))
    })
}
