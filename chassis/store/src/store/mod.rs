//! The public interface: writes, reads and watches, routed to a namespace's handle.

mod admin;
mod archive;
mod audit;
mod background_tasks;
mod effects;
mod metrics;
mod redaction;
mod state_gauges;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use copse_core::{
    Error, Namespace, Result, Timestamp,
    state::{Context, Key, StateMachine},
};
use copse_proto::v1::ErrorReason;
use copse_runtime::Shutdown;
use futures_util::{FutureExt, Stream, future::BoxFuture};
use prost::Message;

use crate::{
    call::Call,
    error,
    namespace::{
        Environment, NamespaceHandle, NamespaceRegistry, Schedule, Snapshot, WatchUpdate,
        start_watch, submit_command,
    },
    panics,
    sql::{self, Database},
};

/// The maximum time since the last database contact for which `read_at_least` may respond from the
/// cache.
const MAX_CACHE_STALENESS: Duration = Duration::from_secs(60);

type EffectsHandler<C> = Box<
    dyn Fn(Store<C>, Namespace, Arc<Snapshot<C>>) -> BoxFuture<'static, anyhow::Result<()>>
        + Send
        + Sync,
>;

/// Runs one state machine `C` for each namespace. Clones share all state.
#[derive(Clone)]
pub struct Store<C: StateMachine> {
    shared: Arc<StoreInner<C>>,
}

struct StoreInner<C: StateMachine> {
    environment: Arc<Environment>,
    registry: NamespaceRegistry<C>,
    effects: Option<EffectsHandler<C>>,
}

impl<C: StateMachine> Store<C> {
    /// Migrates the state machine's tables, and fires its timers until `shutdown` finishes.
    pub async fn open(database: Database, shutdown: Shutdown) -> anyhow::Result<Self> {
        Self::start(database, shutdown, None).await
    }

    /// Like [`open`](Self::open), and also calls `effects` whenever a committed state [has
    /// effects](StateMachine::has_effects): one call at a time for each namespace, outside any
    /// transaction, and again after a failure. Several replicas may do the same work, so it must be
    /// idempotent, and end in a write that records it.
    pub async fn open_with_effects<F>(
        database: Database,
        shutdown: Shutdown,
        effects: impl Fn(Self, Namespace, Arc<Snapshot<C>>) -> F + Send + Sync + 'static,
    ) -> anyhow::Result<Self>
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let effects: EffectsHandler<C> =
            Box::new(move |store, namespace, snapshot| effects(store, namespace, snapshot).boxed());
        Self::start(database, shutdown, Some(effects)).await
    }

    async fn start(
        database: Database,
        shutdown: Shutdown,
        effects: Option<EffectsHandler<C>>,
    ) -> anyhow::Result<Self> {
        sql::migrate_tables(&database, C::NAME)
            .await
            .map_err(error::add_operator_hint)
            .with_context(|| format!("cannot open the {} store", C::NAME))?;
        let store = Self {
            shared: Arc::new(StoreInner {
                environment: Arc::new(Environment::new(database, shutdown)),
                registry: NamespaceRegistry::default(),
                effects,
            }),
        };
        metrics::register_metrics(&store);
        background_tasks::spawn_background_tasks(&store);
        Ok(store)
    }

    /// Spawns the background task that `start_task` returns, and restarts it after a panic.
    fn spawn_supervised<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &str,
        start_task: impl Fn(Self) -> F + Send + 'static,
    ) {
        let (store, name) = (self.clone(), format!("the {} {name} task", C::NAME));
        let task = panics::restart_on_panic(name, move || start_task(store.clone()));
        self.shared.environment.shutdown.spawn(task);
    }

    /// Runs the command `apply` in the namespace's next batch, and returns once that batch is
    /// durable.
    pub async fn write<R: Message + Default + 'static>(
        &self,
        call: &Call,
        apply: impl Fn(&mut C, &mut Context<C::Event>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let handle = self.get_handle(&call.namespace)?;
        submit_command(handle, call, Schedule::NextBatch, Vec::new(), apply).await
    }

    /// Like [`write`](Self::write), for a command that reads the archive rows at `prefetch_keys`.
    /// They are fetched in one query for the whole batch.
    pub async fn write_with_prefetch<R: Message + Default + 'static>(
        &self,
        call: &Call,
        prefetch_keys: Vec<Key>,
        apply: impl Fn(&mut C, &mut Context<C::Event>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let handle = self.get_handle(&call.namespace)?;
        submit_command(handle, call, Schedule::NextBatch, prefetch_keys, apply).await
    }

    /// Runs the command `apply` in the batch that makes `is_ready` true, or else after `timeout` or
    /// when the server drains. A call that is cancelled earlier changes nothing. `is_ready` is
    /// called after every batch, so it must be fast.
    pub async fn write_when<R: Message + Default + 'static>(
        &self,
        call: &Call,
        timeout: Duration,
        is_ready: impl Fn(&C, Timestamp) -> bool + Send + 'static,
        apply: impl Fn(&mut C, &mut Context<C::Event>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let handle = self.get_handle(&call.namespace)?;
        let schedule = Schedule::WhenReady {
            is_ready: Box::new(is_ready),
            timeout,
        };
        submit_command(handle, call, schedule, Vec::new(), apply).await
    }

    /// Returns a snapshot that includes every write that any replica acknowledged before this call.
    pub async fn read(&self, namespace: &Namespace) -> Result<Arc<Snapshot<C>>> {
        self.get_handle(namespace)?.read_linearizable().await
    }

    /// Returns a snapshot at `revision` or later, without a query if the cache has reached it.
    pub async fn read_at_least(
        &self,
        namespace: &Namespace,
        revision: u64,
    ) -> Result<Arc<Snapshot<C>>> {
        let handle = self.get_handle(namespace)?;
        if let Some(latest_snapshot) = handle.get_cached_snapshot()
            && latest_snapshot.get_revision() >= revision
            && self
                .get_database()
                .clock
                .has_contact_within(MAX_CACHE_STALENESS)
        {
            return Ok(latest_snapshot);
        }
        let snapshot = handle.read_linearizable().await?;
        if snapshot.get_revision() < revision {
            let current_revision = snapshot.get_revision();
            let message = format!(
                "at_least_revision is {revision}, but namespace {namespace} is at {current_revision}; \
                 pass a revision that this service gave for this namespace"
            );
            return Err(Error::new(ErrorReason::RevisionNotReached, message));
        }
        Ok(snapshot)
    }

    /// Returns the first snapshot for which `is_done` is true, or the latest snapshot after
    /// `timeout` or when the server drains.
    pub async fn wait_until(
        &self,
        namespace: &Namespace,
        timeout: Duration,
        is_done: impl Fn(&C) -> bool + Send + 'static,
    ) -> Result<Arc<Snapshot<C>>> {
        self.get_handle(namespace)?
            .wait_until(timeout, is_done)
            .await
    }

    /// Streams the updates after `cursor`. If `cursor` is empty, the first update is a snapshot.
    /// The stream ends only with an error.
    pub async fn watch(
        &self,
        namespace: &Namespace,
        cursor: &str,
    ) -> Result<impl Stream<Item = Result<WatchUpdate<C>>> + Send + use<C>> {
        start_watch(self.get_handle(namespace)?, cursor, None).await
    }

    /// Like [`watch`](Self::watch), with only the events that `filter` accepts. Commits with no
    /// such event do not wake the watcher.
    pub async fn watch_filtered<F: Fn(&C::Event) -> bool + Send + Sync + 'static>(
        &self,
        namespace: &Namespace,
        cursor: &str,
        filter: F,
    ) -> Result<impl Stream<Item = Result<WatchUpdate<C>>> + Send + use<C, F>> {
        start_watch(self.get_handle(namespace)?, cursor, Some(Arc::new(filter))).await
    }

    /// Returns the estimated database time, for reads that report an age.
    pub fn now(&self) -> Timestamp {
        self.get_database().clock.now()
    }

    pub(crate) fn get_database(&self) -> &Database {
        &self.shared.environment.database
    }

    pub(crate) fn get_registry(&self) -> &NamespaceRegistry<C> {
        &self.shared.registry
    }

    /// Returns the handle of `namespace`, and starts its tasks if it is not loaded.
    fn get_handle(&self, namespace: &Namespace) -> Result<Arc<NamespaceHandle<C>>> {
        self.get_database().check_format()?;
        self.get_registry().get_or_start(namespace, || {
            let handle = NamespaceHandle::start(&self.shared.environment, namespace);
            if self.shared.effects.is_some() {
                let (namespace, snapshot_receiver) =
                    (namespace.clone(), handle.snapshot_receiver.clone());
                self.spawn_supervised("effects", move |store| {
                    effects::run_effects(store, namespace.clone(), snapshot_receiver.clone())
                });
            }
            handle
        })
    }
}
