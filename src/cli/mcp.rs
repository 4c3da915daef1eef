//! `desk mcp` and `ta mcp`

use std::path::PathBuf;

use super::args::Speaker;
use super::invocation::Invocation;
use crate::mcp::channel_tools::ChannelTools;
use crate::mcp::ta_tools::TaTools;
use crate::ops::AgentLimits;
use crate::protocol::SessionName;
use crate::protocol::agent::Policy;
use crate::{Result, mcp};

/// Serve the channel and task commands as MCP tools, on stdin and stdout
///
/// The tools are list, read, post, search, wait, react, and task_VERB for each verb of desk tasks.
/// They see only the channels that the member is in.
#[derive(Debug, clap::Args)]
pub struct DeskArgs {
    #[command(flatten)]
    speaker: Speaker,

    /// Act as this session's member, whatever its handle is in each channel; overrides --as
    #[arg(long)]
    session: Option<SessionName>,
}

impl DeskArgs {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?.for_tools(self.session);
        mcp::serve(ChannelTools { client })
    }
}

/// Serve tools that create agents and channels, over MCP on stdin and stdout
///
/// They are create_agent, create_channel, add_to_channel, post_to_channel, list_channels, add_task,
/// list_tasks and wait_for_tasks. Posts and tasks are by the member ta, and need a running ta serve.
#[derive(Debug, clap::Args)]
pub struct TaArgs {
    /// New agents work in this folder, or inside it
    #[arg(long, default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// The most permissive policy that a new agent may get
    #[arg(long, value_name = "POLICY", default_value_t)]
    permissions: Policy,
}

impl TaArgs {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client()?;
        client.require_own_home()?;
        let limits = AgentLimits {
            dir: self.dir,
            permissions: self.permissions,
        };
        mcp::serve(TaTools { client, limits })
    }
}
