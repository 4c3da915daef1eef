//! Runs a tool's work off the connection's thread, and turns the outcome into its result.
//!
//! An error becomes a result that the model can read, not an error of the protocol.

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;

use crate::{Error, Result, runtime};

/// A value to send as JSON, and perhaps a line of text to follow it.
pub struct ToolReply<T> {
    pub value: T,
    pub remark: Option<String>,
}

/// Runs `work`, and replies with its value as JSON.
pub async fn run_tool<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> CallToolResult {
    run_tool_with_remark(|| {
        let value = work()?;
        Ok(ToolReply {
            value,
            remark: None,
        })
    })
    .await
}

/// Like [`run_tool`], for a tool that may add a line of text.
pub async fn run_tool_with_remark<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<ToolReply<T>> + Send + 'static,
) -> CallToolResult {
    match runtime::blocking(work).await.and_then(content_blocks) {
        Ok(blocks) => CallToolResult::success(blocks),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.one_line())]),
    }
}

fn content_blocks(reply: ToolReply<impl Serialize>) -> Result<Vec<ContentBlock>> {
    let json =
        serde_json::to_string(&reply.value).map_err(|cause| Error::failed(cause.to_string()))?;
    let mut blocks = vec![ContentBlock::text(json)];
    if let Some(remark) = reply.remark {
        blocks.push(ContentBlock::text(remark));
    }
    Ok(blocks)
}
