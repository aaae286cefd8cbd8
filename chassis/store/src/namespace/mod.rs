//! The namespaces that this replica has loaded.
//!
//! The `registry` holds a `handle` per namespace. Commands go through the handle's `inbox` to the
//! `writer`, which applies them in a `batch` and passes the batch to a `pending_commit`. The writer
//! owns the `cache`, and publishes each `snapshot` to readers, `waiters` and every `watch`.

mod batch;
mod cache;
mod command;
mod commit_telemetry;
mod environment;
mod handle;
mod head_reader;
mod inbox;
mod pending_commit;
mod quota;
mod registry;
mod replacement_commit;
mod resident_rows;
mod snapshot;
mod submit;
mod timer_suspension;
mod waiters;
mod watch;
mod writer;

pub(crate) use self::{
    cache::load_snapshot,
    environment::Environment,
    handle::NamespaceHandle,
    inbox::WriterSuspension,
    quota::check_namespace_count,
    registry::NamespaceRegistry,
    replacement_commit::prepare_replacement_commit,
    snapshot::SnapshotReceiver,
    submit::{Schedule, submit_command},
    watch::start_watch,
};
pub use self::{snapshot::Snapshot, watch::WatchUpdate};

/// The limits that the conformance suite tests.
#[cfg(feature = "test-support")]
pub mod limits {
    pub use super::{
        batch::{MAX_BATCH_BYTES, MAX_BATCH_DURATION},
        cache::{MAX_SEGMENT_COMMITS, RETAINED_SEGMENT_COUNT},
        handle::{MAX_PENDING_BYTES, MAX_WAITERS},
        registry::MAX_UNWRITTEN_NAMESPACES,
        timer_suspension::MIN_OUTAGE_DURATION,
        watch::MAX_SKIPPED_COMMITS,
    };
}
