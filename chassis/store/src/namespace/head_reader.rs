//! Makes reads linearizable on a shared database, by querying the namespace's head.

use std::sync::Arc;

use copse_core::{Namespace, Result, state::StateMachine};
use tokio::sync::{mpsc, oneshot};

use super::{
    environment::Environment,
    inbox::{WriterMessage, request_catch_up},
    snapshot::{Snapshot, SnapshotReceiver},
};
use crate::{panics::catch_async_panic, sql::NamespaceTables};

/// The sender that notifies a read once the published snapshot is current.
pub(super) type HeadWaiter = oneshot::Sender<Result<()>>;

/// Serves, with one head query, all the reads that arrived before that query began.
pub(super) struct HeadReader<C: StateMachine> {
    pub environment: Arc<Environment>,
    pub namespace: Namespace,
    pub inbox: mpsc::Sender<WriterMessage<C>>,
    pub snapshot_receiver: SnapshotReceiver<C>,
}

impl<C: StateMachine> HeadReader<C> {
    pub async fn run(self, mut receiver: mpsc::UnboundedReceiver<HeadWaiter>) {
        let mut waiters = Vec::new();
        while receiver.recv_many(&mut waiters, usize::MAX).await > 0 {
            let outcome = catch_async_panic("a head query", self.refresh_snapshot())
                .await
                .flatten();
            for waiter in waiters.drain(..) {
                let _ = waiter.send(outcome.clone());
            }
        }
    }

    async fn refresh_snapshot(&self) -> Result<()> {
        let cached_revision = self
            .snapshot_receiver
            .borrow()
            .as_ref()
            .map_or(0, |snapshot| snapshot.get_revision());
        let database = &self.environment.database;
        let query = async {
            let mut connection = database.acquire_reader().await?;
            let mut tables = NamespaceTables::new(C::NAME, &self.namespace, &mut connection);
            tables.read_head().await
        };
        let head = database.run_with_timeout(query).await?.position;
        // A head older than the revision cached before the query means that the database was
        // restored.
        let is_current = |latest_snapshot: &Option<Arc<Snapshot<C>>>| {
            head.revision >= cached_revision
                && latest_snapshot
                    .as_ref()
                    .is_some_and(|latest_snapshot| latest_snapshot.includes_position(head))
        };
        if is_current(&self.snapshot_receiver.borrow()) {
            return Ok(());
        }
        // If the head is this replica's own commit, its snapshot can be published while the writer
        // is busy.
        let mut snapshot_receiver = self.snapshot_receiver.clone();
        tokio::select! {
            result = request_catch_up(&self.inbox, Some(head)) => result,
            true = async { snapshot_receiver.wait_for(is_current).await.is_ok() } => Ok(()),
        }
    }
}
