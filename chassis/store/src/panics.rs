//! Catching and logging panics, so that no task of the store ends silently.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use copse_core::{Error, Result, state::driver::get_panic_message};
use futures_util::FutureExt;

const RESTART_DELAY: Duration = Duration::from_secs(1);

fn report_panic(task_name: &str, payload: &(dyn Any + Send)) -> Error {
    Error::internal(format!(
        "{task_name} panicked: {}",
        get_panic_message(payload)
    ))
}

/// Runs `work`. A panic is logged, and returned as an `INTERNAL` error.
pub(crate) fn catch_panic<T>(task_name: &str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| report_panic(task_name, &*payload))
}

/// [`catch_panic`] for a future.
pub(crate) async fn catch_async_panic<T>(
    task_name: &str,
    work: impl Future<Output = T>,
) -> Result<T> {
    let result = AssertUnwindSafe(work).catch_unwind().await;
    result.map_err(|payload| report_panic(task_name, &*payload))
}

/// Runs the future that `start_task` returns, and a new one after each panic.
pub(crate) async fn restart_on_panic<F: Future<Output = ()>>(
    task_name: String,
    start_task: impl Fn() -> F,
) {
    while catch_async_panic(&task_name, start_task()).await.is_err() {
        tokio::time::sleep(RESTART_DELAY).await;
    }
}
