use serde_json::json;

use crate::Result;
use crate::cli::args::InChannel;
use crate::cli::context::Context;
use crate::cli::input::Consent;

/// Delete a channel, with all its messages, members and files
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Context) -> Result<()> {
        let (disk, name) = (cx.disk()?, &self.channel.name);
        if !self.consent.yes {
            self.consent
                .require(&format!("delete #{name} and its {} messages", disk.count(name)?))?;
        }
        disk.destroy_channel(name)?;
        cx.out.result(&json!({ "channel": name }), format_args!("destroyed #{name}"))
    }
}
