//! Asks a provider which models it has.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::interruption::Interruption;
use super::options::SessionOptions;
use super::plan::Launch;
use super::process::AgentProcess;
use super::providers::Provider;
use crate::Error;
use crate::protocol::agent::turn::Ending;
use crate::store::{Choice, Home};

/// This leaves npx time to download an adapter.
const LISTING_TIMEOUT: Duration = Duration::from_secs(180);

/// Starts the provider and opens one session, whose options list the models. The session is in an
/// empty folder, so no project's hooks or MCP servers run.
pub async fn list_models(home: &Home, provider: &Provider) -> Result<Vec<Choice>, Ending> {
    let cannot_write = |cause| Error::io("write in", &std::env::temp_dir(), cause);
    let log = tempfile::tempfile().map_err(cannot_write)?;
    let dir = tempfile::tempdir().map_err(cannot_write)?;
    let launch = Launch::without_agent(home, provider, dir.path())?;
    let process = AgentProcess::start(provider, &launch, log).await?;

    let mut params = launch.session_params.clone();
    params.insert("cwd".into(), dir.path().to_string_lossy().into());
    params.insert("mcpServers".into(), json!([]));
    let open_session = async {
        process.capabilities().await?;
        process.request("session/new", params).await
    };
    let outcome = timeout(LISTING_TIMEOUT, open_session).await;

    let exited = process.exited();
    drop(process);
    exited.await;

    match outcome {
        Ok(Ok(reply)) => Ok(SessionOptions::listed_in(&reply).models()),
        Ok(Err(failure)) => Err(Interruption::from_failure(failure, provider).into_ending()),
        Err(_) => Err(Ending::Silent {
            seconds: LISTING_TIMEOUT.as_secs(),
        }),
    }
}
