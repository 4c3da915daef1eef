//! The MCP server that desk gives an agent, and how to recognise a call to it.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::programs::HeadlessSetup;
use crate::protocol::agent::turn::ToolKind;
use crate::protocol::api::operations::{Offered, offered};
use crate::protocol::{Handle, NamedAgent};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentMcpServer {
    /// The name that the agent knows the server by.
    name: &'static str,
    program: &'static str,
    args: Vec<String>,
    time_zone: Option<String>,
    tools: Offered,
}

impl AgentMcpServer {
    /// The agent behind `ta ask` gets the tools of `ta mcp`. Every other agent gets the channel tools,
    /// which speak under that agent's name.
    pub fn for_agent(named: &NamedAgent, setup: &HeadlessSetup<'_>) -> Self {
        if named.name.is_assistant() {
            Self::with_ta_tools(named, setup)
        } else {
            Self::with_channel_tools(named, setup)
        }
    }

    fn with_ta_tools(named: &NamedAgent, setup: &HeadlessSetup<'_>) -> Self {
        let dir = named.dir.to_string_lossy();
        let policy = setup.policy.to_string();
        let home = setup.home.path().to_string_lossy();
        let args = [
            "mcp",
            "--dir",
            &dir,
            "--permissions",
            &policy,
            "--home",
            &home,
        ];
        Self {
            name: "ta",
            program: "ta",
            args: args.map(String::from).into(),
            time_zone: setup.env.text("TZ").map(String::from),
            tools: Offered::TaTool,
        }
    }

    fn with_channel_tools(named: &NamedAgent, setup: &HeadlessSetup<'_>) -> Self {
        let session = named.name.as_str();
        let handle = Handle::slug(session)
            .map(|handle| handle.to_string())
            .unwrap_or_default();
        let home = setup.home.path().to_string_lossy();
        let args = [
            "mcp",
            "--as",
            &handle,
            "--session",
            session,
            "--home",
            &home,
        ];
        let name = if setup.is_server_name_taken {
            "desk_channels"
        } else {
            "desk"
        };
        Self {
            name,
            program: "desk",
            args: args.map(String::from).into(),
            time_zone: setup.env.text("TZ").map(String::from),
            tools: Offered::ChannelTool,
        }
    }

    /// The value of ACP's `mcpServers`. The list is empty if desk's commands are not installed, as
    /// in a program that embeds desk.
    pub fn acp_list(&self) -> Value {
        let Some(command) = self.find_program() else {
            return json!([]);
        };
        let env = match &self.time_zone {
            Some(zone) => json!([{"name": "TZ", "value": zone}]),
            None => json!([]),
        };
        json!([{
            "name": self.name,
            "command": command.to_string_lossy(),
            "args": self.args,
            "env": env,
        }])
    }

    /// Looks beside the running program first, and then on `PATH`.
    fn find_program(&self) -> Option<PathBuf> {
        if let Ok(running) = std::env::current_exe() {
            let sibling = running.with_file_name(self.program);
            if sibling.is_file() {
                return Some(sibling);
            }
        }
        which::which(self.program).ok()
    }

    /// Whether a call is to this server. This goes by the title that the agent's program gives the
    /// call, because the model chooses the arguments.
    pub fn is_called_by(&self, kind: ToolKind, title: &str) -> bool {
        offered(self.tools)
            .iter()
            .any(|tool| self.is_title_of(tool, kind, title))
    }

    fn is_title_of(&self, tool: &str, kind: ToolKind, title: &str) -> bool {
        let server = self.name;
        if title == format!("mcp.{server}.{tool}") {
            return true;
        }
        // A shell call's title may be its command, which the model could make look like these.
        let other_spellings = [
            format!("mcp__{server}__{tool}"),
            format!("{server}: {tool}"),
            format!("{server}_{tool}"),
            format!("{tool} ({server} MCP Server)"),
        ];
        kind != ToolKind::Execute && other_spellings.iter().any(|spelling| spelling == title)
    }
}
