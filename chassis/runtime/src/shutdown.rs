//! Graceful shutdown in three phases: report not ready, end waiting calls, then stop background
//! tasks.

use std::{io, time::Duration};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    request_token: CancellationToken,
    drain_token: CancellationToken,
    stop_token: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Returns a `Shutdown` that begins `delay` after SIGTERM or SIGINT, or immediately on a second
    /// signal.
    pub fn from_signals(delay: Duration) -> io::Result<Self> {
        let mut sigterm = signal(SignalKind::terminate())?;
        let mut sigint = signal(SignalKind::interrupt())?;
        let shutdown = Self::default();
        let signal_shutdown = shutdown.clone();
        tokio::spawn(async move {
            let mut wait_for_signal = async || {
                tokio::select! {
                    _ = sigterm.recv() => {}
                    _ = sigint.recv() => {}
                }
            };
            wait_for_signal().await;
            signal_shutdown.request_token.cancel();
            let _ = tokio::time::timeout(delay, wait_for_signal()).await;
            signal_shutdown.begin();
        });
        Ok(shutdown)
    }

    /// Notifies waiting polls, watches and streams to end. Calls in flight still complete.
    pub fn begin(&self) {
        self.request_token.cancel();
        self.drain_token.cancel();
    }

    /// Whether shutdown has been requested. The server may still accept calls.
    pub fn is_requested(&self) -> bool {
        self.request_token.is_cancelled()
    }

    pub fn is_draining(&self) -> bool {
        self.drain_token.is_cancelled()
    }

    /// Resolves once shutdown has begun.
    pub fn wait_for_drain(&self) -> impl Future<Output = ()> + Send + use<> {
        self.drain_token.clone().cancelled_owned()
    }

    /// Returns `None`, and drops `startup`, if shutdown is requested before `startup` finishes.
    pub async fn run_startup<T>(&self, startup: impl Future<Output = T>) -> Option<T> {
        let outcome = self.request_token.run_until_cancelled(startup).await;
        if outcome.is_none() {
            tracing::info!("stopped by a signal while opening the store");
        }
        outcome
    }

    /// Spawns `work` as a background task, which [`finish`](Self::finish) cancels.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let stop_token = self.stop_token.clone();
        self.tasks.spawn(stop_token.run_until_cancelled_owned(work));
    }

    /// Runs `cleanup` during [`finish`](Self::finish).
    pub fn defer(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        let stop_token = self.stop_token.clone();
        self.tasks.spawn(async move {
            stop_token.cancelled().await;
            cleanup.await;
        });
    }

    /// Cancels the background tasks, and runs the deferred cleanups, which close the stores.
    pub async fn finish(&self) {
        self.begin();
        self.stop_token.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
