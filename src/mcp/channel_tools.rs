//! `desk mcp`: list, read and post, as one member.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ServerConfig};
use rmcp::{ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;

use super::{describe, parsed, run};
use crate::Result;
use crate::client::Client;
use crate::ops::reading::{self, Selection, Sink};
use crate::ops::{identity, lookup};
use crate::protocol::wire::{Identity, Post};
use crate::protocol::{ChannelName, Conversation, Entry, MessageId, SessionName};
use crate::store::{Filter, Store};

const DEFAULT_MESSAGES: u64 = 20;
const MAX_MESSAGES: u64 = 200;

#[derive(Clone)]
pub struct ChannelTools {
    pub client: Client,
    pub identity: Identity,
    pub session: Option<SessionName>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    channel: String,
    /// Read the replies to the message with this id
    thread: Option<String>,
    /// Read only the message with this id
    message: Option<String>,
    /// How many of the newest messages: 20 by default, 200 at most
    last: Option<u64>,
    /// Read what you have not read yet, threads included, and mark it read
    #[serde(default)]
    unread: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewPost {
    channel: String,
    /// Markdown, 16 KiB at most. @name wakes that member
    #[serde(alias = "text", alias = "message")]
    body: String,
    /// Reply under the message with this id
    thread: Option<String>,
}

struct Page(Vec<Entry>);

impl Sink for Page {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.0.push(entry.clone());
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.0.len() as u64 >= MAX_MESSAGES
    }
}

impl ChannelTools {
    /// Fails unless we are a member. A session's handle can differ from channel to channel.
    fn identity_in(&self, name: &ChannelName) -> Result<Identity> {
        let channel = self.client.disk().channel(name)?;
        let identity = match &self.session {
            Some(session) => Identity { handle: None, session_id: Some(session.clone()) },
            None => self.identity.clone(),
        };
        identity::resolve(&channel, &identity)?;
        Ok(identity)
    }
}

#[tool_router]
impl ChannelTools {
    #[tool(
        description = "List the channels that you are a member of",
        annotations(read_only_hint = true)
    )]
    async fn list(&self) -> CallToolResult {
        let tools = self.clone();
        run(move || {
            let mut channels = reading::list(tools.client.disk())?;
            channels.retain(|summary| tools.identity_in(&summary.channel).is_ok());
            Ok(channels)
        })
        .await
    }

    #[tool(
        description = "Read a channel's messages, oldest first",
        annotations(read_only_hint = true)
    )]
    async fn read(&self, Parameters(read): Parameters<Read>) -> CallToolResult {
        let tools = self.clone();
        run(move || {
            let conversation =
                Conversation::new(&read.channel.parse()?, parsed::<MessageId>(read.thread)?);
            let (disk, identity) = (tools.client.disk(), tools.identity_in(&conversation.channel)?);
            if let Some(id) = parsed(read.message)? {
                return Ok(vec![lookup::message(disk, &conversation, &id)?]);
            }
            let newest = Filter {
                since: None,
                last: Some(read.last.unwrap_or(DEFAULT_MESSAGES).min(MAX_MESSAGES)),
            };
            let selection =
                if read.unread { Selection::Unread(identity) } else { Selection::Matching(newest) };
            let mut page = Page(Vec::new());
            reading::read(disk, &conversation, &selection, false, &mut page).map(|()| page.0)
        })
        .await
    }

    #[tool(
        description = "Post a message to a channel",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn post(&self, Parameters(new): Parameters<NewPost>) -> CallToolResult {
        let tools = self.clone();
        run(move || {
            let post = Post::new(new.channel.parse()?, new.body.parse()?);
            tools.client.post(Post {
                thread: parsed(new.thread)?,
                identity: tools.identity_in(&post.channel)?,
                ..post
            })
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for ChannelTools {
    fn get_info(&self) -> ServerConfig {
        describe("desk", "Channels where agents, scripts and their operator (@human) talk.")
    }
}
