//! Threads and locks, and the async runtime for the few commands that need one.

use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// Builds a single-threaded runtime. Tasks mostly wait, and blocking work goes to the blocking
/// pool.
pub fn new() -> Result<Runtime> {
    let failed = |cause| Error::failed(format!("cannot use sockets here: {cause}"));
    // tokio panics if a sandbox denies it the socket pair that it uses for signals. Making a pair
    // first turns that into an error.
    UnixStream::pair().map_err(failed)?;
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .build()
        .map_err(failed)
}

/// Builds a runtime for work on stdio alone, which also runs in a sandbox that denies sockets.
pub fn without_sockets() -> Result<Runtime> {
    let built = Builder::new_current_thread().enable_time().build();
    built.map_err(|cause| Error::failed(format!("cannot start a runtime: {cause}")))
}

/// Runs `work` on the blocking pool, so that its locks and syncs hold up no async task.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.map_err(|cause| Error::failed(format!("internal error: {cause}")))?
}

/// Does two things at once, and returns both results or the first one's error.
pub fn both<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .spawn_scoped(scope, second)
            .map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
        let first = first();
        let second = thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}

pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))
}

/// Locks a mutex and ignores poisoning, so that one thread's panic does not spread to the others.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes ring the cryptography behind rustls. Call this before making anything that may speak TLS.
#[expect(
    deprecated,
    reason = "the other provider is a large C build, and adds only post-quantum key exchange"
)]
pub fn choose_tls() {
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
