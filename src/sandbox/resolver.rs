//! Caches DNS lookups for the proxy.
//!
//! Some package managers open a tunnel for each package, and resolvers drop such a burst of
//! queries.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::lookup_host;
use tokio::sync::OnceCell;

use crate::runtime::locked;

const LIFETIME: Duration = Duration::from_secs(30);

struct DnsQuery {
    started_at: Instant,
    addresses: OnceCell<Vec<SocketAddr>>,
}

static QUERIES: Mutex<BTreeMap<String, Arc<DnsQuery>>> = Mutex::new(BTreeMap::new());

/// Resolves `HOST:PORT`. Concurrent callers share one query, and a failure is not remembered.
pub(super) async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let query = query_for(address);
    let look_up = || async { lookup_host(address).await.map(Vec::from_iter) };
    let addresses = query.addresses.get_or_try_init(look_up).await?;
    Ok(addresses.clone())
}

fn query_for(address: &str) -> Arc<DnsQuery> {
    let mut queries = locked(&QUERIES);
    queries.retain(|_, query| query.started_at.elapsed() < LIFETIME);
    let query = queries.entry(address.to_owned()).or_insert_with(|| {
        Arc::new(DnsQuery {
            started_at: Instant::now(),
            addresses: OnceCell::new(),
        })
    });
    query.clone()
}
