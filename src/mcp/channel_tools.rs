//! The channel tools of `desk mcp`, which act as one member.

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;

use super::arguments::{parse_optional, wait_timeout};
use super::reply::{ToolReply, run_tool, run_tool_with_remark};
use super::server::server_config;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{ListChannels, React, Reading, Search, Selection, Sink, Wait};
use crate::protocol::Entry;
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::{MessageRef, Post};
use crate::{Error, Result};

const DEFAULT_MESSAGES: u64 = 20;
const MAX_MESSAGES: u64 = 200;

#[derive(Clone)]
pub struct ChannelTools {
    pub client: Client,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    channel: String,
    /// Read the replies to the message with this id
    thread: Option<String>,
    /// Read only the message with this id
    message: Option<String>,
    /// How many of the newest messages: 20 by default, 200 at most
    last: Option<u64>,
    /// Read what you have not read yet, threads included, and mark it read. It comes in pages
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

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchArguments {
    /// Plain text; case does not matter
    query: String,
    channel: Option<String>,
    author: Option<String>,
    /// How many of the newest matches: 20 by default, 200 at most
    last: Option<u64>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitArguments {
    /// By default, all of yours
    channel: Option<String>,
    /// In seconds: 50 by default, 280 at most
    timeout: Option<u64>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReactArguments {
    channel: String,
    /// The message's id
    message: String,
    /// ack, seen, done or thumbs-up
    kind: String,
    #[serde(default)]
    remove: bool,
}

/// How many messages a tool returns, given how many it was asked for.
fn message_limit(requested: Option<u64>) -> u64 {
    requested.unwrap_or(DEFAULT_MESSAGES).min(MAX_MESSAGES)
}

/// Collects one page of messages for a tool's reply.
struct MessageCollector<'a> {
    entries: Vec<Entry>,
    /// How many unread messages did not fit on the page.
    remaining: u64,
    context: &'a RequestContext<RoleServer>,
}

impl<'a> MessageCollector<'a> {
    fn new(context: &'a RequestContext<RoleServer>) -> Self {
        Self {
            entries: Vec::new(),
            remaining: 0,
            context,
        }
    }

    fn into_reply(self) -> ToolReply<Vec<Entry>> {
        ToolReply {
            value: self.entries,
            remark: (self.remaining > 0).then(|| Preface::left(self.remaining)),
        }
    }
}

impl Sink for MessageCollector<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.entries.push(entry.clone());
        Ok(())
    }

    /// The operation marks messages read once this succeeds. If the MCP client has cancelled the
    /// call, the model will never see them, so this fails and they stay unread.
    fn flush(&mut self) -> Result<()> {
        if self.context.ct.is_cancelled() {
            return Err(Error::failed("the call was cancelled"));
        }
        Ok(())
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        if let Preface::Left(count) = preface {
            self.remaining += count;
        }
        Ok(())
    }
}

#[tool_router]
impl ChannelTools {
    #[tool(
        description = "List the channels that you are a member of",
        annotations(read_only_hint = true)
    )]
    async fn list(&self) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || client.call(ListChannels {})).await
    }

    #[tool(
        description = "Read a channel's messages, oldest first",
        annotations(read_only_hint = true)
    )]
    async fn read(
        &self,
        Parameters(read): Parameters<ReadArguments>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let client = self.client.clone();
        run_tool_with_remark(move || {
            let last = if read.unread {
                None
            } else {
                Some(message_limit(read.last))
            };
            let selection = Selection {
                message: parse_optional(read.message)?,
                last,
                unread: read.unread,
                paged: true,
                ..Selection::default()
            };
            let reading = Reading {
                channel: read.channel.parse()?,
                thread: parse_optional(read.thread)?,
                selection,
            };
            let mut page = MessageCollector::new(&context);
            client.stream(reading, &mut page)?;
            Ok(page.into_reply())
        })
        .await
    }

    #[tool(
        description = "Find messages and replies in your channels, newest first",
        annotations(read_only_hint = true)
    )]
    async fn search(&self, Parameters(wanted): Parameters<SearchArguments>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let search = Search {
                query: wanted.query,
                channels: parse_optional(wanted.channel)?.into_iter().collect(),
                author: parse_optional(wanted.author)?,
                last: Some(message_limit(wanted.last) as usize),
                ..Search::default()
            };
            let mut hits: Vec<Entry> = Vec::new();
            client.stream(search, &mut hits)?;
            Ok(hits)
        })
        .await
    }

    #[tool(
        description = "Wait for unread messages addressed to you, and mark them read. Empty if none came in time",
        annotations(read_only_hint = true)
    )]
    async fn wait(
        &self,
        Parameters(wait): Parameters<WaitArguments>,
        context: RequestContext<RoleServer>,
    ) -> CallToolResult {
        let client = self.client.clone();
        run_tool_with_remark(move || {
            let wait = Wait {
                channel: parse_optional(wait.channel)?,
                timeout: Some(wait_timeout(wait.timeout)),
                paged: true,
            };
            let mut page = MessageCollector::new(&context);
            // A timeout is no error here: the reply is just empty. Any other error is dropped if
            // messages have come, because they may be marked read already and would be lost.
            if let Err(error) = client.stream(wait, &mut page)
                && error.kind != Kind::TimedOut
                && page.entries.is_empty()
            {
                return Err(error);
            }
            Ok(page.into_reply())
        })
        .await
    }

    #[tool(
        description = "React to a message. Unlike a post, it wakes nobody",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn react(&self, Parameters(react): Parameters<ReactArguments>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let kind = serde_json::from_value(react.kind.into())
                .map_err(|cause| Error::refused(cause.to_string()))?;
            let target = MessageRef {
                channel: react.channel.parse()?,
                thread: None,
                id: react.message.parse()?,
            };
            client.call(React {
                target,
                kind: Some(kind),
                remove: react.remove,
            })
        })
        .await
    }

    #[tool(
        description = "Post a message to a channel",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn post(&self, Parameters(new): Parameters<NewPost>) -> CallToolResult {
        let client = self.client.clone();
        run_tool(move || {
            let post = Post::new(new.channel.parse()?, new.body.parse()?);
            client.call(Post {
                thread: parse_optional(new.thread)?,
                ..post
            })
        })
        .await
    }
}

#[tool_handler(router = (Self::tool_router() + Self::task_router()))]
impl ServerHandler for ChannelTools {
    fn get_info(&self) -> ServerConfig {
        server_config(
            "desk",
            "Channels where agents, scripts and their operator (@human) talk.",
        )
    }
}
