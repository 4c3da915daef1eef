//! The server's log, and the problems that it reports there.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::Error;
use crate::fs::bounded_log::BoundedLog;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::text;
use crate::runtime::locked;
use crate::store::host::server_lock;
use crate::store::{EngineFiles, Home};

const REPEAT_AFTER: Duration = Duration::from_secs(3600);

/// Sends this process's tracing events to `state/server.log`. Those of other crates are left out,
/// since they may quote prompts and headers.
pub fn open_log(home: &Home) -> crate::Result<()> {
    let (file, _) = server_lock::open_log(home)?;
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(Arc::new(BoundedLog(file)));
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
    // A program that embeds us may have a subscriber of its own.
    let _ = tracing_subscriber::registry()
        .with(lines)
        .with(ours)
        .try_init();
    Ok(())
}

/// Returns the same home, but its problems also go to the log and the event ring. Each is reported
/// once an hour at most, because a server meets the same damaged file again and again.
pub fn logged(home: &Home) -> Home {
    let inner = home.clone();
    let files = EngineFiles::new(home.clone());
    let reported = Mutex::new(HashMap::<String, Instant>::new());
    home.with_reporter(Arc::new(move |problem: &Error| {
        let mut reported = locked(&reported);
        reported.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if let Entry::Vacant(new) = reported.entry(problem.one_line()) {
            new.insert(Instant::now());
            inner.report(problem);
            tracing::warn!("{}", text::inert_line(&problem.one_line()));
            let _ = files.log(&[EngineEvent::new(
                Timestamp::now(),
                EventKind::Problem,
                Some(problem.one_line()),
            )]);
        }
    }))
}
