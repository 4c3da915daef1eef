//! Repeats a call while the server is briefly away.

use std::time::{Duration, Instant};

use crate::error::Kind;
use crate::ops::CallFailure;

/// How long an outage may last before we give up. A killed server leaves its lease behind, and the
/// next server must wait a few seconds for that lease to go stale. This outlasts that wait.
const RETRY_FOR: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Repeats a call for a few seconds while the server is away. The call must be safe to repeat.
///
/// The failure that is returned tells whether an earlier attempt may have been carried out. There
/// is no further attempt after `deadline`.
pub fn retry<T>(
    deadline: Option<Instant>,
    mut call: impl FnMut() -> Result<T, CallFailure>,
) -> Result<T, CallFailure> {
    let mut outage_start = None;
    let mut may_have_run = false;
    loop {
        let attempt_start = Instant::now();
        let mut error = match call() {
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
        let is_too_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        // A server that has the request, and has not answered, is there. The caller's time is up.
        if is_too_late && may_have_run {
            error.kind = Kind::TimedOut;
        }
        if is_too_late || outage > RETRY_FOR {
            return Err(if may_have_run {
                CallFailure::Unanswered(error)
            } else {
                CallFailure::Unreachable(error)
            });
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}
