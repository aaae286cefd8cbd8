//! Terminates long-running calls when the gateway shuts down.
//!
//! A service ends its polls and streams at its own shutdown, but is not notified of a gateway's.
//! Those calls would otherwise block the gateway for the full drain timeout, then fail without a
//! status.

use std::time::Duration;

use copse_core::Error;
use copse_runtime::{Routes, Shutdown, abort_call_on};
use tokio::time::sleep;

/// The time allowed for a unary call to complete during shutdown. A call that exceeds it is a long
/// poll or a stream.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Wraps `routes` so that calls still open `GRACE_PERIOD` after `shutdown` begins fail with
/// `SHUTTING_DOWN`, which clients retry.
pub fn abort_calls_on_shutdown(shutdown: Shutdown, routes: Routes) -> Routes {
    routes.wrap_responses(move |response| {
        let drain_started = shutdown.wait_for_drain();
        abort_call_on(response, async {
            drain_started.await;
            sleep(GRACE_PERIOD).await;
            Error::shutting_down()
        })
    })
}
