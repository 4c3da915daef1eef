use crate::Result;
use crate::cli::args::{ChannelArg, flag_if_typed};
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
    channel: ChannelArg,

    /// Only the thread under this message, with the message itself
    #[arg(value_name = "ID", long = flag_if_typed("thread").or(flag_if_typed("message")))]
    parent: Option<MessageId>,

    /// The output format; --json is the same as jsonl
    #[arg(long, value_enum, default_value = "markdown")]
    format: ExportFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum ExportFormat {
    #[value(alias = "md")]
    Markdown,
    #[value(alias = "json")]
    Jsonl,
}

struct ExportPrinter<'a> {
    out: &'a mut Out,
    format: ExportFormat,
}

impl Sink for ExportPrinter<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if self.format == ExportFormat::Jsonl {
            return self.out.json(entry);
        }

        let Message {
            id,
            author,
            timestamp,
            body,
            ..
        } = &entry.message;
        let level = if entry.thread.is_some() {
            "### ↳"
        } else {
            "##"
        };
        // The body is quoted, so that it cannot pass for a heading or leave a fence open.
        let body = inert(body).replace('\n', "\n> ");
        self.out.line(format_args!(
            "\n{level} @{author} · {timestamp} · {id}\n\n> {body}"
        ))
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        if self.format == ExportFormat::Markdown
            && let Preface::Heading { channel, goal, .. } = preface
        {
            let heading = format!("# #{channel}\n\n{goal}");
            self.out.line(heading.trim_end())?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let format = if cx.out.mode == Mode::Json {
            ExportFormat::Jsonl
        } else {
            self.format
        };
        let export = Export {
            channel: self.channel.name,
            thread: self.parent,
        };
        let client = cx.client()?;
        let mut printer = ExportPrinter {
            out: &mut cx.out,
            format,
        };
        client.stream(export, &mut printer)
    }
}
