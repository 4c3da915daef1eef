//! Signals, as futures. Those that listen need a tokio runtime.

use std::marker::PhantomData;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{Error, Result};

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|cause| Error::failed(format!("cannot handle signals: {cause}")))
}

/// Completes at SIGTERM or SIGINT. From this call on, they no longer end the process.
pub fn interrupted() -> Result<impl Future<Output = ()>> {
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Calls `handle` at each signal that would end a full-screen program. Its argument says whether a
/// key, such as Ctrl-C, sends that signal.
pub fn on_stop(handle: impl Fn(bool) + Clone + Send + 'static) -> Result<()> {
    let kinds = [
        (SignalKind::terminate(), false),
        (SignalKind::hangup(), false),
        (SignalKind::interrupt(), true),
        (SignalKind::quit(), true),
    ];
    for (kind, is_from_key) in kinds {
        let handle = handle.clone();
        on_each(kind, move || handle(is_from_key))?;
    }
    Ok(())
}

/// Calls `handle` each time that the process continues after Ctrl-Z.
pub fn on_resume(handle: impl Fn() + Send + 'static) -> Result<()> {
    on_each(SignalKind::from_raw(libc::SIGCONT), handle)
}

/// Calls `handle` at each SIGTSTP, which no longer stops the process. [`suspend`] does that.
pub fn on_suspend(handle: impl Fn() + Send + 'static) -> Result<()> {
    on_each(SignalKind::from_raw(libc::SIGTSTP), handle)
}

fn on_each(kind: SignalKind, handle: impl Fn() + Send + 'static) -> Result<()> {
    let mut signals = listen(kind)?;
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            handle();
        }
    });
    Ok(())
}

/// Stops this job as Ctrl-Z would, whatever handles SIGTSTP here. Returns when the job goes on.
#[expect(
    unsafe_code,
    reason = "no crate that we use can put a signal's handler back"
)]
pub fn suspend() {
    // SAFETY: an action is plain data, and each call gets pointers to actions that outlive it.
    unsafe {
        let [mut own, mut old]: [libc::sigaction; 2] = std::mem::zeroed();
        // First stop the rest of the process group. This process ignores that signal.
        own.sa_sigaction = libc::SIG_IGN;
        libc::sigaction(libc::SIGTSTP, &raw const own, &raw mut old);
        libc::kill(0, libc::SIGTSTP);
        // Then stop this process. `raise` signals this very thread, so the signal is sure to arrive
        // before the last line puts the handler back.
        libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &raw const old, std::ptr::null_mut());
    }
}

/// From this call on, SIGTERM does nothing to this process.
#[expect(
    unsafe_code,
    reason = "no crate that we use can ignore a signal without a runtime"
)]
pub(super) fn ignore_termination() {
    // SAFETY: this installs no handler, and touches no memory.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}

/// From this call on, Ctrl-C and Ctrl-\ do nothing to this process. They still end what it starts.
#[expect(
    unsafe_code,
    reason = "no crate that we use can catch a signal without a runtime"
)]
pub fn survive_terminal_signals() {
    // A child would inherit `SIG_IGN`, but exec resets a handler to the default.
    extern "C" fn do_nothing(_: libc::c_int) {}
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(signal, do_nothing as *const () as libc::sighandler_t) };
    }
}

/// Tells this process that its terminal has another size, which wakes whatever reads its keys.
pub fn announce_resize() -> std::io::Result<()> {
    let own = rustix::process::getpid();
    rustix::process::kill_process(own, rustix::process::Signal::WINCH)?;
    Ok(())
}

/// While this lasts, Ctrl-Z does not stop the thread that made it. The signal waits, and takes
/// effect when this is dropped.
#[derive(Debug)]
pub struct DeferredStop {
    /// The signal was blocked already, as by an outer guard, so dropping this leaves it blocked.
    was_deferred: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// Blocks or unblocks SIGTSTP for this thread. Returns whether it was blocked before.
#[expect(unsafe_code, reason = "no crate that we use wraps pthread_sigmask")]
fn mask_stop(how: libc::c_int) -> bool {
    // SAFETY: a signal set is plain data, and each call gets pointers to sets that outlive it.
    unsafe {
        let [mut own, mut old]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigemptyset(&raw mut own);
        libc::sigaddset(&raw mut own, libc::SIGTSTP);
        libc::pthread_sigmask(how, &raw const own, &raw mut old);
        libc::sigismember(&raw const old, libc::SIGTSTP) == 1
    }
}

impl DeferredStop {
    pub(crate) fn new() -> Self {
        Self {
            was_deferred: mask_stop(libc::SIG_BLOCK),
            _stays_on_its_thread: PhantomData,
        }
    }
}

impl Drop for DeferredStop {
    fn drop(&mut self) {
        if !self.was_deferred {
            mask_stop(libc::SIG_UNBLOCK);
        }
    }
}
