use crate::cli::args::{ChannelArg, text};
use crate::cli::invocation::Invocation;
use crate::cli::output::Mode;
use crate::client::Client;
use crate::ops::{Attachment, Download, FindMessage};
use crate::protocol::api::wire::MessageRef;
use crate::protocol::text::inert;
use crate::protocol::{ChannelName, Message, MessageId};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  desk channels file ops nightly.log >copy.log
  id=$(desk search --channel ops --author nightly -n 1 --json | jq -r .id)
  desk channels file ops \"$id\" >latest.log";

/// Print an attachment
///
/// A pipe or a file gets its bytes as they are. This downloads it with a member's token too. A later
/// file of the same name is stored as NAME-2 and so on, so a script should give the message's id.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    /// The name in the message's link, or the id of a message that has one attachment
    #[arg(value_name = "NAME", value_parser = text::<String>)]
    file: String,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?;
        let channel = self.channel.name;
        let name = match self.file.parse() {
            Ok(id) => only_attachment(&client, &channel, id)?,
            Err(_) => self.file.trim_start_matches("_files/").to_owned(),
        };
        let download = Download { channel, name };
        match cx.out.mode {
            Mode::Json => {
                Err(Error::usage("an attachment has no JSON form").hint("leave out --json"))
            }
            Mode::Plain => client.download(download, &mut |bytes| cx.out.bytes(bytes)),
            Mode::Terminal => {
                let mut content = Vec::new();
                client.download(download, &mut |bytes| {
                    content.extend(bytes);
                    Ok(())
                })?;
                let text = String::from_utf8_lossy(&content).replace("\r\n", "\n");
                cx.out.write_now(&inert(&text))
            }
        }
    }
}

fn only_attachment(client: &Client, channel: &ChannelName, id: MessageId) -> Result<String> {
    let entry = client.call(FindMessage(MessageRef {
        channel: channel.clone(),
        thread: None,
        id,
    }))?;
    let Message { id, body, .. } = &entry.message;
    let names: Vec<&str> = Attachment::linked_in(body).collect();
    match names.as_slice() {
        [] => Err(Error::not_found(format!("{id} has no attachment"))),
        [name] => Ok((*name).to_owned()),
        _ => Err(Error::refused(format!("{id} has several attachments"))
            .hint(format!("name one: {}", names.join(", ")))),
    }
}
