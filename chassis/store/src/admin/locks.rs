//! One asynchronous mutex for each namespace, within one process.

use std::sync::{Arc, Mutex, Weak};

use copse_core::Namespace;
use foldhash::HashMap;
use tokio::sync::Mutex as AsyncMutex;

#[derive(Default)]
pub struct NamespaceLocks(Mutex<HashMap<Namespace, Weak<AsyncMutex<()>>>>);

impl NamespaceLocks {
    /// Returns the mutex of `namespace`, which exists only while it is referenced.
    pub fn get_mutex(&self, namespace: &Namespace) -> Arc<AsyncMutex<()>> {
        let mut mutexes = self.0.lock().expect("the lock is not poisoned");
        mutexes.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = mutexes
            .get(namespace)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        mutexes.insert(namespace.clone(), Arc::downgrade(&mutex));
        mutex
    }
}
