use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::cli::args::{InChannel, Key, Speaker};
use crate::cli::input::{self, Text};
use crate::cli::invocation::Invocation;
use crate::cli::printer::{Printer, warn};
use crate::error::Kind;
use crate::ops::{FileSource, NewFile, Post, PostFiles, Reading, Selection};
use crate::protocol::api::queries::After;
use crate::protocol::api::wire::{Conditions, Posted};
use crate::protocol::{Conversation, MessageId};
use crate::{Error, Result};

/// Post a message, and print its id
///
/// @name wakes that member, @channel wakes every agent, and @human is for the operator. With no
/// mention, the channel's routing decides. Once this exits 0 the message is on disk, whether or
/// not a server is running.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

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

    /// Copy a file of up to 25 MiB into the channel and link it; - is stdin. Makes the text optional
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,

    #[command(flatten)]
    key: Key,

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
        let client = cx.client_as(self.speaker)?;
        let conversation = Conversation::new(&self.channel.name, self.thread.clone());
        let has_text = self.attach.is_empty() || !self.text.is_absent();
        let sources = self
            .attach
            .iter()
            .map(PathBuf::as_path)
            .chain(self.text.source().filter(|_| has_text));
        if sources.filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(Error::usage(
                "stdin can be only one of the text and the attachments",
            ));
        }
        let text = has_text.then(|| self.text.body()).transpose()?;
        let files: Vec<NewFile> = self
            .attach
            .iter()
            .map(|path| new_file(path))
            .collect::<Result<_>>()?;
        let join = self.join;
        let interrupt = self.interrupt;
        let conditions = Conditions {
            key: self.key.key,
            if_latest: self.if_latest.clone(),
            is_agreed: false,
        };
        let posted = match text {
            Some(body) if files.is_empty() => {
                let post = Post::new(self.channel.name.clone(), body);
                client.call(Post {
                    thread: self.thread.clone(),
                    join,
                    interrupt,
                    conditions,
                    ..post
                })
            }
            text => client.call(PostFiles {
                conversation: conversation.clone(),
                text,
                files,
                join,
                interrupt,
                conditions,
                id: None,
                after: None,
            }),
        };
        if let (
            Err(Error {
                kind: Kind::Conflict,
                ..
            }),
            Some(latest),
        ) = (&posted, self.if_latest)
        {
            let since = (self.thread.as_ref() != Some(&latest)).then_some(After::Message(latest));
            let selection = Selection {
                since,
                ..Selection::default()
            };
            let missed = Reading {
                channel: self.channel.name,
                thread: self.thread,
                selection,
            };
            // The conflict is the error to report, even if the missed messages cannot be printed.
            let _ = client.stream(
                missed,
                &mut Printer::new(&mut cx.out, conversation.file.clone()),
            );
        }
        announce(cx, &conversation, &posted?)
    }
}

/// Prints the id, and whatever its poster should know.
pub fn announce(cx: &mut Invocation, conversation: &Conversation, posted: &Posted) -> Result<()> {
    warn(&cx.client()?, posted);
    let report = PostReport {
        channel: conversation.channel.as_str(),
        thread: conversation.file.parent(),
        posted,
    };
    // The post has landed, so this must not look like a reason to send it again.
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

fn new_file(path: &Path) -> Result<NewFile> {
    let name = path.file_name().filter(|name| *name != "-");
    let name = name.map_or("stdin.txt".into(), |name| {
        name.to_string_lossy().into_owned()
    });
    Ok(NewFile {
        name,
        source: FileSource::Open(input::open(path)?),
    })
}
