//! The handles of one store's loaded namespaces, and their eviction.

use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard, atomic::Ordering};

use copse_core::{Namespace, Result, limit, state::StateMachine};
use foldhash::HashMap;

use super::{handle::NamespaceHandle, quota::MAX_NAMESPACES};

/// Namespaces with no commit are evicted each time the number of loaded namespaces reaches a
/// multiple of this value.
pub const MAX_UNWRITTEN_NAMESPACES: usize = 250;
const MAX_LOADED_NAMESPACES: usize = MAX_NAMESPACES + 8 * MAX_UNWRITTEN_NAMESPACES;

type HandleMap<C> = HashMap<Namespace, Arc<NamespaceHandle<C>>>;

#[derive(Default)]
pub(crate) struct NamespaceRegistry<C: StateMachine>(RwLock<HandleMap<C>>);

impl<C: StateMachine> NamespaceRegistry<C> {
    /// Returns the handle of `namespace` and marks it as used. If there is none, `start` creates it.
    pub fn get_or_start(
        &self,
        namespace: &Namespace,
        start: impl FnOnce() -> NamespaceHandle<C>,
    ) -> Result<Arc<NamespaceHandle<C>>> {
        if let Some(handle) = self.lock_for_reading().get(namespace) {
            handle.mark_used();
            return Ok(handle.clone());
        }
        let mut handles = self.lock_for_writing();
        if handles.len().is_multiple_of(MAX_UNWRITTEN_NAMESPACES) {
            handles.retain(|_, handle| is_held(handle) || !handle.is_unwritten());
        }
        if handles.len() >= MAX_LOADED_NAMESPACES {
            return Err(limit::create_overloaded_error(
                "too many namespaces are in use",
            ));
        }
        let entry = handles.entry(namespace.clone());
        Ok(entry.or_insert_with(|| Arc::new(start())).clone())
    }

    /// Returns the handle of `namespace` if it is loaded, without marking it as used.
    pub fn get(&self, namespace: &Namespace) -> Option<Arc<NamespaceHandle<C>>> {
        self.lock_for_reading().get(namespace).cloned()
    }

    pub fn list_handles(&self) -> Vec<Arc<NamespaceHandle<C>>> {
        self.lock_for_reading().values().cloned().collect()
    }

    pub fn list_namespaces(&self) -> Vec<Namespace> {
        self.lock_for_reading().keys().cloned().collect()
    }

    /// Returns the namespaces whose handle is referenced outside the registry.
    pub fn list_held_namespaces(&self) -> Vec<Namespace> {
        self.lock_for_reading()
            .iter()
            .filter(|(_, handle)| is_held(handle))
            .map(|(namespace, _)| namespace.clone())
            .collect()
    }

    /// Evicts each namespace whose handle is unreferenced and was not used since the previous
    /// eviction.
    pub fn evict_unused(&self) {
        let is_unused = |_: &Namespace, handle: &mut Arc<NamespaceHandle<C>>| {
            !handle.is_recently_used.swap(false, Ordering::Relaxed) && !is_held(handle)
        };
        let evicted_entries: Vec<_> = self.lock_for_writing().extract_if(is_unused).collect();
        for (namespace, _) in evicted_entries {
            tracing::debug!(core = C::NAME, %namespace, "namespace evicted");
        }
    }

    fn lock_for_reading(&self) -> RwLockReadGuard<'_, HandleMap<C>> {
        self.0.read().expect("the lock is not poisoned")
    }

    fn lock_for_writing(&self) -> RwLockWriteGuard<'_, HandleMap<C>> {
        self.0.write().expect("the lock is not poisoned")
    }
}

/// Whether `handle` is referenced outside the registry.
fn is_held<C: StateMachine>(handle: &Arc<NamespaceHandle<C>>) -> bool {
    Arc::strong_count(handle) > 1
}

#[cfg(test)]
mod tests {
    use copse_core::state::{EncodedRow, Key};
    use copse_proto::v1::ErrorReason;
    use copse_runtime::Shutdown;
    use tempfile::TempDir;

    use super::*;
    use crate::{namespace::Environment, sql::Database};

    #[derive(Clone, Default)]
    struct EmptyState;

    impl StateMachine for EmptyState {
        const NAME: &'static str = "empty";
        type Event = ();

        fn restore_row(&mut self, _: &Key, _: Option<EncodedRow<'_>>) -> anyhow::Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_full_registry_rejects_new_namespaces_until_one_is_removed() {
        let directory = TempDir::new().unwrap();
        let database = Database::open_sqlite(&directory.path().join("test.db")).await;
        let environment = Arc::new(Environment::new(database.unwrap(), Shutdown::default()));
        let registry = NamespaceRegistry::<EmptyState>::default();
        let get_handle = |name: &str| {
            let namespace = Namespace::new(name);
            registry.get_or_start(&namespace, || {
                NamespaceHandle::start(&environment, &namespace)
            })
        };
        // All entries share one handle, so that only one writer starts.
        let shared_handle = get_handle("held").unwrap();
        let names = (1..MAX_LOADED_NAMESPACES).map(|index| Namespace::new(format!("n{index}")));
        registry
            .lock_for_writing()
            .extend(names.map(|name| (name, shared_handle.clone())));
        assert_eq!(
            get_handle("new").err().unwrap().reason,
            ErrorReason::Overloaded
        );
        assert!(get_handle("held").is_ok());
        registry.lock_for_writing().remove(&Namespace::new("n1"));
        assert!(get_handle("new").is_ok());
    }
}
