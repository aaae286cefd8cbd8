//! Runs long computations without stalling the async runtime.

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    task::block_in_place,
};

/// Runs the CPU-bound closure `work`, such as a tidy, after moving this worker thread's other tasks
/// to another thread. It would otherwise block those tasks and new calls.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => work(),
        _ => block_in_place(work),
    }
}
