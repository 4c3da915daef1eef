//! Turns a panic in background work into an error, so that the work does not stop in silence.
//!
//! The server's locks ignore poisoning, and its work starts from what is on disk. So it is safe to
//! go on after a panic.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;

use super::timers::WORKER_BACKOFF;
use crate::store::Home;
use crate::{Error, Result};

fn to_error(payload: &(dyn Any + Send)) -> Error {
    let message = if let Some(text) = payload.downcast_ref::<&str>() {
        text
    } else if let Some(text) = payload.downcast_ref::<String>() {
        text.as_str()
    } else {
        "a thread has panicked"
    };
    Error::failed(format!("internal error: {message}"))
}

/// Runs `work`, and fails if it panics.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| to_error(&*payload))?
}

/// Awaits `work`, and fails if it panics.
pub async fn catch_async<T>(work: impl Future<Output = T>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.map_err(|payload| to_error(&*payload))
}

/// Runs a loop until it ends. Each panic is reported, and the loop is then started again.
pub async fn supervise<F: Future<Output = ()>>(home: &Home, start: impl Fn() -> F) {
    let mut failures: u32 = 0;
    while let Err(error) = catch_async(start()).await {
        home.report(&error);
        failures = failures.saturating_add(1);
        tokio::time::sleep(WORKER_BACKOFF.delay(failures)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::sync::{Arc, mpsc};

    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let literal = catch::<()>(|| panic!("no tip"));
        assert_eq!(literal, Err(Error::failed("internal error: no tip")));

        let task = String::from("t1");
        let formatted = catch::<()>(|| panic!("no {task}"));
        assert_eq!(formatted, Err(Error::failed("internal error: no t1")));

        assert_eq!(catch(|| Ok(7)), Ok(7));
    }

    #[tokio::test]
    async fn a_loop_that_panics_is_reported_and_started_again() {
        let folder = tempfile::tempdir().unwrap();
        let (reporter, reports) = mpsc::channel();
        let report = move |problem: &Error| reporter.send(problem.one_line()).unwrap();
        let home = Home::new(folder.path(), Arc::new(report)).unwrap();

        let starts = Cell::new(0);
        supervise(&home, || async {
            starts.set(starts.get() + 1);
            assert!(starts.get() > 1, "no screen");
        })
        .await;

        assert_eq!(starts.get(), 2);
        assert_eq!(
            reports.try_iter().collect::<Vec<_>>(),
            ["internal error: no screen"]
        );
    }
}
