use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::cell;
use crate::ops::ListInbox;

/// Show what waits for the operator: permissions, mentions, deliveries and unread messages
///
/// A mention of @human leaves the inbox once you reply in its thread, mention its author later, or
/// react to it with anything but seen.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let items = cx.call(ListInbox)?;
        if items.is_empty() {
            cx.out.hint_if_terminal("nothing is waiting for you");
        }
        cx.out.list(&items, ["KIND", "CHANNEL", "MESSAGE", "WHAT"], |item| {
            let channel = cell(item.channel.as_ref().map(|name| format!("#{name}")));
            [item.kind.to_string(), channel, cell(item.id.as_ref()), item.text.clone()]
        })
    }
}
