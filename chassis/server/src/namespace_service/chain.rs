//! Applies each operation to this service's state machines in order, and then to the upstream service.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use copse_core::{Error, Namespace, Result, text::quote_text};
use copse_proto::v1::{
    BackUpNamespaceResponse, ErrorReason, ListNamespacesResponse, NamespaceInfo,
    UploadBackupBlockRequest,
};
use copse_runtime::Shutdown;
use copse_store::{Call, NamespaceAdmin, Replacement};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::upstream::Upstream;

/// The interval between searches for interrupted replacements.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(3);
const CLEANUP_INTERVAL: Duration = Duration::from_mins(10);

pub(super) struct Chain {
    admins: Vec<NamespaceAdmin>,
    upstream: Option<Upstream>,
    shutdown: Shutdown,
}

impl Chain {
    pub fn start(
        admins: Vec<NamespaceAdmin>,
        upstream: Option<Upstream>,
        shutdown: &Shutdown,
    ) -> Arc<Self> {
        let chain = Arc::new(Self {
            admins,
            upstream,
            shutdown: shutdown.clone(),
        });
        shutdown.spawn(chain.clone().run_recovery_loop());
        shutdown.spawn(chain.clone().run_cleanup_loop());
        chain
    }

    /// Runs `work` in a task that outlives a cancelled call. The result is an error once the server
    /// drains.
    pub fn spawn_task<F>(&self, work: F) -> impl Future<Output = Result<()>> + Send + use<F>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (outcome_sender, outcome) = oneshot::channel();
        let drain = self.shutdown.wait_for_drain();
        self.shutdown.spawn(async move {
            tokio::select! {
                result = work => drop(outcome_sender.send(result)),
                () = drain => {}
            }
        });
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(Error::shutting_down())))
    }

    /// Returns `page_size` namespaces, from `first_name` on.
    pub async fn list_namespaces(
        &self,
        first_name: &str,
        page_size: usize,
    ) -> Result<ListNamespacesResponse> {
        let upstream_page = match &self.upstream {
            Some(upstream) => upstream.list_namespaces(first_name, page_size).await?,
            None => ListNamespacesResponse::default(),
        };
        // A page token is the first name of the next page.
        let mut names = BTreeSet::from([upstream_page.next_page_token]);
        names.remove("");
        names.extend(
            upstream_page
                .namespaces
                .iter()
                .map(|info| info.name.clone()),
        );
        for admin in &self.admins {
            let namespaces = admin.list_namespaces(first_name, page_size + 1).await?;
            names.extend(namespaces.iter().map(String::from));
        }
        let mut page = ListNamespacesResponse::default();
        for name in names {
            if page.namespaces.len() == page_size {
                page.next_page_token = name;
                break;
            }
            let mut parts = Vec::new();
            for admin in &self.admins {
                parts.push(admin.describe_namespace(&Namespace::new(&name)).await?);
            }
            parts.extend(
                upstream_page
                    .namespaces
                    .iter()
                    .find(|info| info.name == name)
                    .cloned(),
            );
            page.namespaces
                .extend(parts.into_iter().reduce(merge_infos));
        }
        Ok(page)
    }

    /// Returns `None` if `namespace` has never been written to. It fails unless every service responds.
    pub async fn find_namespace(&self, namespace: &Namespace) -> Result<Option<NamespaceInfo>> {
        let mut page = self.list_namespaces(namespace.as_str(), 1).await?;
        Ok(page
            .namespaces
            .pop()
            .filter(|info| info.name == namespace.as_str()))
    }

    pub async fn record_audit_event(&self, call: Call) -> Result<()> {
        match self.admins[0].record_audit_event(call).await {
            // A backup is most needed when the disk is full. The store has logged the error.
            Err(error) if error.reason == ErrorReason::StoreFull => Ok(()),
            result => result,
        }
    }

    /// Sends the blocks of every state machine. Fails if a replacement has followed
    /// `last_operation_id`, since the snapshots could then be from either side of it.
    pub async fn export_namespace(
        &self,
        namespace: &Namespace,
        last_operation_id: &str,
        sender: mpsc::Sender<BackUpNamespaceResponse>,
    ) -> Result<()> {
        for admin in &self.admins {
            admin.export_namespace(namespace, &sender).await?;
        }
        if let Some(upstream) = &self.upstream {
            upstream.export_namespace(namespace, &sender).await?;
        }
        let info = self.admins[0].describe_namespace(namespace).await?;
        if info.locked || ![last_operation_id, ""].contains(&info.last_operation_id.as_str()) {
            let message =
                format!("namespace {namespace} was restored or deleted during its backup; retry");
            return Err(Error::new(ErrorReason::NamespaceLocked, message));
        }
        Ok(())
    }

    pub async fn upload_block(
        &self,
        namespace: &Namespace,
        request: UploadBackupBlockRequest,
    ) -> Result<()> {
        let admin = self
            .admins
            .iter()
            .find(|admin| admin.core_name() == request.core);
        match (admin, &self.upstream) {
            (Some(admin), _) => {
                admin
                    .upload_block(
                        namespace,
                        &request.operation_id,
                        request.block_index,
                        request.data,
                    )
                    .await
            }
            (None, Some(upstream)) => upstream.upload_block(namespace, request).await,
            (None, None) => {
                let description = format!(
                    "this server stores no {} data; call a gateway of the same or a later release",
                    quote_text(&request.core)
                );
                Err(Error::invalid_field("core", description))
            }
        }
    }

    pub async fn replace_namespace(self: &Arc<Self>, replacement: Replacement) -> Result<()> {
        // Nothing is locked while a service that would have to confirm is unreachable.
        self.find_namespace(&replacement.namespace).await?;
        let chain = self.clone();
        self.spawn_task(async move { chain.replace_from(0, replacement).await })
            .await
    }

    /// Applies `replacement` to the state machine at `index`, and to all that follow it.
    fn replace_from(&self, index: usize, replacement: Replacement) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            match (self.admins.get(index), &self.upstream) {
                (Some(admin), _) => {
                    let replace_rest = |replacement| self.replace_from(index + 1, replacement);
                    admin.replace_namespace(&replacement, &replace_rest).await
                }
                (None, Some(upstream)) => upstream.replace_namespace(replacement).await,
                (None, None) => Ok(()),
            }
        })
    }

    async fn run_recovery_loop(self: Arc<Self>) {
        loop {
            sleep(RECOVERY_INTERVAL).await;
            for (index, admin) in self.admins.iter().enumerate() {
                // The store has logged any failure.
                for replacement in admin.list_stalled_replacements().await.unwrap_or_default() {
                    let chain = self.clone();
                    self.shutdown.spawn(async move {
                        let namespace = replacement.namespace.clone();
                        if let Err(error) = chain.replace_from(index, replacement).await {
                            tracing::warn!(%namespace, "cannot complete a restore or deletion: {error}");
                        }
                    });
                }
            }
        }
    }

    async fn run_cleanup_loop(self: Arc<Self>) {
        loop {
            sleep(CLEANUP_INTERVAL).await;
            for admin in &self.admins {
                // A failure is logged, and the next iteration retries.
                let _ = admin.delete_expired_operations().await;
            }
        }
    }
}

/// Combines the descriptions of one namespace in two state machines, the earlier one first.
fn merge_infos(mut first: NamespaceInfo, second: NamespaceInfo) -> NamespaceInfo {
    first.has_data |= second.has_data;
    first.locked |= second.locked;
    if first.last_operation_id.is_empty() {
        first.last_operation_id = second.last_operation_id;
    }
    first
}
