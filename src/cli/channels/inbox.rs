use crate::Result;
use crate::cli::args::ListLimit;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::cli::output::{BOLD, DIM, Mode, Out, cell, channel_cell};
use crate::ops::{DismissItems, ListInbox};
use crate::protocol::inbox::InboxItem;
use crate::protocol::{MessageId, text};

/// Show all that waits for you, each with the command that deals with it
///
/// A mention of @human leaves the inbox once you reply in its thread, mention its author later, or
/// react to it with anything but seen.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Instead, take these failures and expired requests out of the inbox, or with no id, all of them
    #[arg(long, value_name = "ID", num_args = 0..)]
    dismiss: Option<Vec<MessageId>>,

    #[command(flatten)]
    limit: ListLimit,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        match self.dismiss {
            Some(ids) => dismiss(cx, ids),
            None => list(cx, self.limit),
        }
    }
}

fn dismiss(cx: &mut Invocation, ids: Vec<MessageId>) -> Result<()> {
    let items = cx.call(DismissItems(ids))?;
    if items.is_empty() {
        output::hint(
            "nothing was dismissed; other items leave by the command that the inbox shows",
        );
    }
    for item in &items {
        cx.out
            .result(item, format_args!("dismissed: {}", item.what()))?;
    }
    Ok(())
}

fn list(cx: &mut Invocation, limit: ListLimit) -> Result<()> {
    let items = limit.first(cx.call(ListInbox)?);
    if cx.out.mode != Mode::Terminal {
        let headings = ["KIND", "CHANNEL", "MESSAGE", "WHAT", "COMMAND"];
        return cx.out.list(&items, headings, cells);
    }

    if items.is_empty() {
        output::hint("nothing is waiting for you");
    }
    for item in &items {
        print_styled(&mut cx.out, item)?;
    }
    Ok(())
}

fn cells(item: &InboxItem) -> [String; 5] {
    [
        item.kind.to_string(),
        channel_cell(item.channel.as_ref()),
        cell(item.id.as_ref()),
        item.text.clone(),
        item.command.clone(),
    ]
}

/// The item's command gets a line of its own, so that it can be copied whole.
fn print_styled(out: &mut Out, item: &InboxItem) -> Result<()> {
    let kind = out
        .painter
        .paint(BOLD, format!("{:10}", item.kind.to_string()));
    let channel = cell(item.channel.as_ref().map(|name| format!("#{name}  ")));
    out.line(format_args!("{kind} {channel}{}", item.what()))?;

    let command = out.painter.paint(DIM, text::inert_line(&item.command));
    out.line(format_args!("{:10} {command}", ""))
}
