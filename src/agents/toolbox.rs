//! The MCP server that we give an agent, and how to know a call to it.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::programs::HeadlessSetup;
use crate::protocol::agent::Policy;
use crate::protocol::agent::turn::ToolKind;
use crate::protocol::api::operations::{Offered, offered};
use crate::protocol::{Handle, NamedAgent};
use crate::store::Home;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toolbox {
    program: &'static str,
    /// The name that the agent knows the server by.
    server: &'static str,
    zone: Option<String>,
    tools: Offered,
    args: Vec<String>,
}

impl Toolbox {
    /// Only Ta itself gets the team tools. The others get the channel tools, as themselves.
    pub fn of(home: &Home, named: &NamedAgent, policy: Policy, setup: &HeadlessSetup<'_>) -> Self {
        let name = named.name.as_str();
        let dir = named.dir.to_string_lossy();
        let handle = Handle::slug(name)
            .map(|handle| handle.to_string())
            .unwrap_or_default();
        let policy = policy.to_string();
        let (program, tools, own) = if named.name.is_assistant() {
            (
                "ta",
                Offered::TeamTool,
                ["--dir", &dir, "--permissions", &policy],
            )
        } else {
            (
                "desk",
                Offered::ChannelTool,
                ["--as", &handle, "--session", name],
            )
        };
        let home = home.path().to_string_lossy();
        Self {
            program,
            server: if setup.is_server_name_taken && program == "desk" {
                "desk_channels"
            } else {
                program
            },
            zone: setup.env.text("TZ").map(Into::into),
            tools,
            args: [&["mcp"], &own[..], &["--home", &home]]
                .concat()
                .into_iter()
                .map(Into::into)
                .collect(),
        }
    }

    /// Lists the server in ACP's format. The list is empty if our commands are not installed, as in
    /// a program that embeds us.
    pub fn servers(&self) -> Value {
        let beside_us = std::env::current_exe()
            .map(|exe| exe.with_file_name(self.program))
            .ok()
            .filter(|path| path.is_file());
        let command: Option<PathBuf> = beside_us.or_else(|| which::which(self.program).ok());
        let zone: Vec<Value> = self
            .zone
            .iter()
            .map(|zone| json!({"name": "TZ", "value": zone}))
            .collect();
        command.iter().map(|path| json!({"name": self.server, "command": path.to_string_lossy(), "args": self.args, "env": zone})).collect()
    }

    /// Whether a call is to our server. This goes by the title that the agent's program gives the
    /// call, because the model chooses the arguments.
    pub fn owns(&self, kind: ToolKind, title: &str) -> bool {
        let server = self.server;
        offered(self.tools).iter().any(|tool| {
            let spellings = [
                format!("mcp__{server}__{tool}"),
                format!("{server}: {tool}"),
                format!("{server}_{tool}"),
                format!("{tool} ({server} MCP Server)"),
            ];
            title == format!("mcp.{server}.{tool}")
                || (kind != ToolKind::Execute && spellings.iter().any(|name| name == title))
        })
    }
}
