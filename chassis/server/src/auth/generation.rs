//! The counter by which a change of keys, issuers or revocations invalidates cached tokens.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

/// The source of all values, so that two verifiers in one process never share a cache entry.
static NEXT_VALUE: AtomicU64 = AtomicU64::new(0);

/// Clones share the value.
#[derive(Clone)]
pub(super) struct Generation(Arc<AtomicU64>);

impl Default for Generation {
    fn default() -> Self {
        Self(Arc::new(NEXT_VALUE.fetch_add(1, Ordering::Relaxed).into()))
    }
}

impl Generation {
    pub fn get_value(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    /// Invalidates every cached token. Call it after the change is visible.
    pub fn advance(&self) {
        let value = NEXT_VALUE.fetch_add(1, Ordering::Relaxed);
        self.0.swap(value, Ordering::AcqRel);
    }
}
