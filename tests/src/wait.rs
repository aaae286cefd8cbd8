//! Waits with a timeout, so that a test fails instead of hanging.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Timeout of every wait. It is much longer than any expected wait, so that tests pass on a loaded
/// machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_mins(4);

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Awaits `future` for up to [`WAIT_TIMEOUT`]. The timeout error includes `description`.
pub async fn with_timeout<T>(description: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(WAIT_TIMEOUT, future)
        .await
        .with_context(|| format!("timed out after {WAIT_TIMEOUT:?} waiting for {description}"))
}

/// Calls `poll` until it returns `Some`, and returns that value. Fails after [`WAIT_TIMEOUT`].
pub async fn wait_until<T>(
    description: &str,
    mut poll: impl AsyncFnMut() -> Option<T>,
) -> Result<T> {
    with_timeout(description, async {
        loop {
            match poll().await {
                Some(value) => return value,
                None => sleep(POLL_INTERVAL).await,
            }
        }
    })
    .await
}
