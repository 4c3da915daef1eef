use crate::Result;
use crate::cli::context::Context;
use crate::cli::output::cell;
use crate::ops::admin::inbox;

/// Show what waits for the operator: permissions, mentions, deliveries and unread messages
///
/// A mention of @human goes once you reply in its thread, mention its author later, or react to it
/// with anything but seen.
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let client = cx.client()?;
        let needs = inbox::inbox(client.local_disk()?, &client.known_statuses()?)?;
        if needs.is_empty() {
            cx.out.hint_if_terminal("nothing is waiting for you");
        }
        cx.out.list(&needs, ["KIND", "CHANNEL", "MESSAGE", "WHAT"], |need| {
            let channel = cell(need.channel.as_ref().map(|name| format!("#{name}")));
            [need.kind.to_string(), channel, cell(need.id.as_ref()), need.text.clone()]
        })
    }
}
