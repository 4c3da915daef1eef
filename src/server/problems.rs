//! A server meets the same damaged file again and again, and reports it once.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::Error;
use crate::protocol::queue::{Event, EventKind};
use crate::runtime::locked;
use crate::store::{EngineFiles, Home};

const REPEAT_AFTER: Duration = Duration::from_secs(3600);

/// The same home, with each problem reported once an hour at most, and put in the event ring.
pub fn logged(home: &Home) -> Home {
    let (inner, files) = (home.clone(), EngineFiles::new(home.clone()));
    let reported = Mutex::new(HashMap::<String, Instant>::new());
    home.with_reporter(Arc::new(move |problem: &Error| {
        let mut reported = locked(&reported);
        reported.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if let Entry::Vacant(new) = reported.entry(problem.one_line()) {
            new.insert(Instant::now());
            inner.report(problem);
            let _ = files.log(&[Event::new(
                Timestamp::now(),
                EventKind::Problem,
                Some(problem.one_line()),
            )]);
        }
    }))
}
