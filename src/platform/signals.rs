//! Signals, as futures. All but [`suspend`] need a tokio runtime.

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

/// Calls `handle` at each signal that would end a full-screen program.
pub fn on_stop(handle: impl Fn() + Clone + Send + 'static) -> Result<()> {
    let kinds = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
        SignalKind::quit(),
    ];
    kinds.into_iter().try_for_each(|kind| on_each(kind, handle.clone()))
}

/// Calls `handle` each time that the process continues after Ctrl-Z.
pub fn on_resume(handle: impl Fn() + Send + 'static) -> Result<()> {
    on_each(SignalKind::from_raw(libc::SIGCONT), handle)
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

/// Stops this job, as Ctrl-Z would.
pub fn suspend() -> std::io::Result<()> {
    Ok(rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?)
}
