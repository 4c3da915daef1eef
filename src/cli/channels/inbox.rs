use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::cli::output::{BOLD, DIM, Mode, Out, cell};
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
}

fn channel(item: &InboxItem) -> String {
    cell(item.channel.as_ref().map(|name| format!("#{name}")))
}

/// A command has a line of its own, so that it can be copied whole.
fn show(out: &mut Out, item: &InboxItem) -> Result<()> {
    let painter = out.painter;
    let kind = format!("{:10}", item.kind.to_string());
    let place = item
        .channel
        .as_ref()
        .map(|name| format!("#{name}  "))
        .unwrap_or_default();
    out.line(format_args!(
        "{} {place}{}",
        painter.paint(BOLD, kind),
        item.what()
    ))?;
    out.line(format_args!(
        "{:10} {}",
        "",
        painter.paint(DIM, text::inert_line(&item.command))
    ))
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        if let Some(ids) = self.dismiss {
            let items = cx.call(DismissItems(ids))?;
            if items.is_empty() {
                output::hint(
                    "nothing was dismissed; other items leave by the command that the inbox shows",
                );
            }
            return items
                .iter()
                .try_for_each(|it| cx.out.result(it, format_args!("dismissed: {}", it.what())));
        }
        let items = cx.call(ListInbox)?;
        if items.is_empty() {
            cx.out.hint_if_terminal("nothing is waiting for you");
        }
        if cx.out.mode == Mode::Terminal {
            return items.iter().try_for_each(|item| show(&mut cx.out, item));
        }
        cx.out.list(
            &items,
            ["KIND", "CHANNEL", "MESSAGE", "WHAT", "COMMAND"],
            |item| {
                let id = cell(item.id.as_ref());
                [
                    item.kind.to_string(),
                    channel(item),
                    id,
                    item.text.clone(),
                    item.command.clone(),
                ]
            },
        )
    }
}
