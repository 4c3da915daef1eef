//! Repeats a call while the server is briefly away.

use std::time::{Duration, Instant};

use crate::ops::CallFailure;

/// How long an outage may last before we give up. A killed server leaves its lease behind, and the
/// next server must wait a few seconds for that lease to go stale. This outlasts that wait.
const RETRY_FOR: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Repeats a call for a few seconds while the server is away. The call must be safe to repeat.
///
/// The failure that is returned tells whether an earlier attempt may have been carried out.
pub fn retry<T>(mut call: impl FnMut() -> Result<T, CallFailure>) -> Result<T, CallFailure> {
    let mut outage_start = None;
    let mut may_have_run = false;
    loop {
        let attempt_start = Instant::now();
        let error = match call() {
            Err(CallFailure::Unreachable(error)) => error,
            Err(CallFailure::Unanswered(error)) => {
                may_have_run = true;
                error
            }
            Err(CallFailure::Broken(error)) => {
                may_have_run = true;
                // This stream ran for a good while before it broke, so any earlier outage had
                // ended. The new outage gets the full retry time.
                if attempt_start.elapsed() > RETRY_FOR {
                    outage_start = None;
                }
                error
            }
            Err(CallFailure::Refused(error)) if may_have_run => {
                return Err(CallFailure::RefusedRepeat(error));
            }
            settled => return settled,
        };

        let outage = outage_start.get_or_insert_with(Instant::now).elapsed();
        if outage > RETRY_FOR {
            return Err(if may_have_run {
                CallFailure::Unanswered(error)
            } else {
                CallFailure::Unreachable(error)
            });
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}
