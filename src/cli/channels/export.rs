use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::context::Context;
use crate::cli::output::{Mode, Out};
use crate::ops::message::reader::Sink;
use crate::ops::message::share;
use crate::protocol::text::inert;
use crate::protocol::{Entry, Message};
use crate::store::Store;

/// Print a whole channel, each message followed by its replies
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    /// --json is the same as jsonl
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
        let (Self(out, format), Message { id, author, timestamp, body }) = (self, &entry.message);
        if *format == Format::Jsonl {
            return out.json(entry);
        }
        let level = if entry.thread.is_some() { "### ↳" } else { "##" };
        // Quoted, so that no body can pass for a heading or leave a fence open.
        let body = inert(body).replace('\n', "\n> ");
        out.line(format_args!("\n{level} @{author} · {timestamp} · {id}\n\n> {body}"))
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()
    }
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let disk = cx.disk()?;
        let channel = disk.channel(&self.channel.name)?;
        let format = if cx.out.mode == Mode::Json { Format::Jsonl } else { self.format };
        if format == Format::Markdown {
            cx.out.line(format!("# #{}\n\n{}", channel.name, channel.goal).trim_end())?;
        }
        share::export(&disk, &channel.name, &mut Document(&mut cx.out, format))
    }
}
