//! MCP servers on stdio: the channel tools and the team tools. Front ends, with no rules.

pub mod channel_tools;
mod common_tasks;
mod task_tools;
pub mod team_tools;

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, ServiceExt};
use serde::Serialize;

use crate::{Error, Result, runtime};

/// Clients commonly give up on a call after a minute.
const DEFAULT_WAIT_SECONDS: u64 = 50;

/// Codex ends a call after 300 s.
const MAX_WAIT_SECONDS: u64 = 280;

/// How long a tool waits that was asked to wait for so many seconds.
fn patience(seconds: Option<u64>) -> Duration {
    Duration::from_secs(
        seconds
            .unwrap_or(DEFAULT_WAIT_SECONDS)
            .min(MAX_WAIT_SECONDS),
    )
}

/// Serves until stdin closes.
pub fn serve(tools: impl ServerHandler) -> Result<()> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::failed(format!("the MCP connection failed: {cause}"))
    };
    let runtime = runtime::without_sockets()?;
    let served = runtime.block_on(async {
        match tools.serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(service) => service
                .waiting()
                .await
                .map(drop)
                .map_err(|cause| failed(&cause)),
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(failed(&cause)),
        }
    });
    // A tool may still be waiting for a round.
    runtime.shutdown_background();
    served
}

fn describe(name: &str, instructions: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
        .with_instructions(instructions)
}

/// Runs a tool off the connection's thread. A refusal is a result that the model can read.
async fn run<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> CallToolResult {
    run_with_remark(|| Ok((work()?, None))).await
}

/// The same, for a tool that may add a line of text after its JSON.
async fn run_with_remark<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<(T, Option<String>)> + Send + 'static,
) -> CallToolResult {
    let texts = runtime::blocking(work).await.and_then(|(value, remark)| {
        let json =
            serde_json::to_string(&value).map_err(|cause| Error::failed(cause.to_string()))?;
        Ok([json].into_iter().chain(remark))
    });
    match texts {
        Ok(texts) => CallToolResult::success(texts.map(ContentBlock::text).collect()),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.one_line())]),
    }
}

fn parsed<T: std::str::FromStr<Err = Error>>(text: Option<String>) -> Result<Option<T>> {
    text.filter(|text| !text.is_empty())
        .map(|text| text.parse())
        .transpose()
}
