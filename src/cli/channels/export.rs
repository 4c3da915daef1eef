use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, Out};
use crate::ops::{Export, Sink};
use crate::protocol::MessageId;
use crate::protocol::api::queries::Preface;
use crate::protocol::text::inert;
use crate::protocol::{Entry, Message};

/// Print a whole channel or one thread, each message followed by its replies
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// Only the thread under this message, with the message itself
    parent: Option<MessageId>,

    /// The same as PARENT
    #[arg(long, value_name = "ID", conflicts_with = "parent")]
    thread: Option<MessageId>,

    /// The output format; --json is the same as jsonl
    #[arg(long, value_enum, default_value = "markdown")]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "json")]
    Jsonl,
}

struct Document<'a>(&'a mut Out, Format);

impl Sink for Document<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        let (
            Self(out, format),
            Message {
                id,
                author,
                timestamp,
                body,
                ..
            },
        ) = (self, &entry.message);
        if *format == Format::Jsonl {
            return out.json(entry);
        }
        let level = if entry.thread.is_some() {
            "### ↳"
        } else {
            "##"
        };
        // Quoted, so that no body can pass for a heading or leave a fence open.
        let body = inert(body).replace('\n', "\n> ");
        out.line(format_args!(
            "\n{level} @{author} · {timestamp} · {id}\n\n> {body}"
        ))
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        match preface {
            Preface::Heading { channel, goal, .. } if self.1 == Format::Markdown => {
                self.0.line(format!("# #{channel}\n\n{goal}").trim_end())
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let format = if cx.out.mode == Mode::Json {
            Format::Jsonl
        } else {
            self.format
        };
        cx.client()?.stream(
            Export {
                channel: self.channel.name,
                thread: self.parent.or(self.thread),
            },
            &mut Document(&mut cx.out, format),
        )
    }
}
