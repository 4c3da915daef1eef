//! Looks up each host once in a while, and not once for each connection.
//!
//! Some package managers open a tunnel for each package, and resolvers drop such a burst of questions.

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

static LOOKUPS: Mutex<BTreeMap<String, Arc<DnsQuery>>> = Mutex::new(BTreeMap::new());

fn lookup_of(address: &str) -> Arc<DnsQuery> {
    let mut lookups = locked(&LOOKUPS);
    lookups.retain(|_, lookup| lookup.started_at.elapsed() < LIFETIME);
    let new = || {
        Arc::new(DnsQuery {
            started_at: Instant::now(),
            addresses: OnceCell::new(),
        })
    };
    lookups
        .entry(address.to_owned())
        .or_insert_with(new)
        .clone()
}

/// `address` is `HOST:PORT`. A failure is not remembered.
pub(super) async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let ask = || async { lookup_host(address).await.map(Vec::from_iter) };
    lookup_of(address)
        .addresses
        .get_or_try_init(ask)
        .await
        .cloned()
}
