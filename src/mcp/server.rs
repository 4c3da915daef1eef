//! Serves a set of tools on stdin and stdout.

use std::fmt::Display;

use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::service::ServerInitializeError;
use rmcp::{ServerHandler, ServiceExt};

use crate::{Error, Result, runtime};

/// Serves until stdin closes.
pub fn serve(tools: impl ServerHandler) -> Result<()> {
    let runtime = runtime::without_sockets()?;
    let served = runtime.block_on(serve_stdio(tools));
    // A tool may still be waiting for a round on a blocking thread. Dropping the runtime would wait
    // for that thread, although the client has gone.
    runtime.shutdown_background();
    served
}

async fn serve_stdio(tools: impl ServerHandler) -> Result<()> {
    let stdio = (tokio::io::stdin(), tokio::io::stdout());
    let service = match tools.serve(stdio).await {
        Ok(service) => service,
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        Err(cause) => return Err(connection_failed(cause)),
    };
    service.waiting().await.map_err(connection_failed)?;
    Ok(())
}

fn connection_failed(cause: impl Display) -> Error {
    Error::failed(format!("the MCP connection failed: {cause}"))
}

/// What a server tells its client about itself.
pub fn server_config(name: &str, instructions: &str) -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")))
        .with_instructions(instructions)
}
