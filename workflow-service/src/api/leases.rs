//! Reconciles the tree service's leases with the phases of the runs.

use std::sync::Arc;

use anyhow::Context;
use copse_core::Namespace;
use copse_proto::v1::{
    LeaseBotsRequest, RecordActivityRequest, ReleaseBotsRequest,
    lease_service_client::LeaseServiceClient, tree_service_client::TreeServiceClient,
};
use copse_runtime::{Routes, STEP_TURNS_HEADER};
use copse_store::{Call, Snapshot};
use copse_workflow_core::engine::Engine;
use tonic::{Status, metadata::MetadataValue};

use super::{
    Store, TreeClient,
    tree::{CALL_TIMEOUT, LookupOptions},
};

/// Sends one batch of leases, releases and turn events concurrently, so that the tree service commits them
/// together, and records the calls that succeeded.
pub async fn reconcile_leases(
    tree_routes: Routes,
    store: Store,
    namespace: Namespace,
    snapshot: Arc<Snapshot<Engine>>,
) -> anyhow::Result<()> {
    let mut batch = snapshot.build_lease_batch();
    drop(snapshot);
    let create_client =
        || LeaseServiceClient::new(tree_routes.clone()).max_decoding_message_size(usize::MAX);
    let (withheld, base_bots) = (&mut batch.withheld, &mut batch.base_bots);
    let (base_bot_ids, unleased_run_ids) = (batch.base_bot_ids.clone(), &batch.unleased_run_ids);
    let lease_future = send_batch(&mut batch.leases, async |mut leases| {
        leases.retain(|lease| !unleased_run_ids.contains(&lease.run_id));
        let lease_future = async {
            if leases.is_empty() {
                return Ok(Vec::new());
            }
            let request = copse_runtime::create_request(&namespace, LeaseBotsRequest { leases });
            let response = create_client().lease_bots(request).await;
            response.map(|response| response.into_inner().withheld)
        };
        let options = LookupOptions {
            with_prompts: true,
            suggestion_scope: None,
            sender: String::new(),
        };
        let resolver = TreeClient(tree_routes.clone());
        let (lease_result, resolve_result) = tokio::join!(
            lease_future,
            resolver.resolve_bots(&namespace, base_bot_ids, options)
        );
        (*withheld, *base_bots) = (lease_result?, resolve_result?);
        Ok(())
    });
    let release_future = send_batch(&mut batch.releases, async |mut run_ids| {
        run_ids.retain(|id| !unleased_run_ids.contains(id));
        if !run_ids.is_empty() {
            let request = copse_runtime::create_request(&namespace, ReleaseBotsRequest { run_ids });
            create_client().release_bots(request).await?;
        }
        Ok(())
    });
    let activity_future = send_batch(&mut batch.activity, async |events| {
        let events = events.into_iter().map(|(_, event)| event).collect();
        let mut request =
            copse_runtime::create_request(&namespace, RecordActivityRequest { events });
        let marker = MetadataValue::from_static("true");
        request.metadata_mut().insert(STEP_TURNS_HEADER, marker);
        TreeServiceClient::new(tree_routes.clone())
            .record_activity(request)
            .await
    });
    let (lease_result, release_result, activity_result) =
        tokio::join!(lease_future, release_future, activity_future);

    if !batch.is_empty() {
        let confirm_command = move |engine: &mut Engine, cx: &mut _| {
            engine.confirm_lease_batch(cx, &batch);
            Ok(())
        };
        let call = Call::new_internal(namespace).with_short_commands();
        store.write(&call, confirm_command).await?;
    }
    lease_result.and(release_result).and(activity_result)
}

/// Sends `batch` if it is not empty, and clears it unless the tree service confirmed it.
async fn send_batch<T: Clone, R>(
    batch: &mut Vec<T>,
    call: impl AsyncFnOnce(Vec<T>) -> Result<R, Status>,
) -> anyhow::Result<()> {
    let items = std::mem::take(batch);
    if !items.is_empty() {
        let result = tokio::time::timeout(CALL_TIMEOUT, call(items.clone())).await;
        let result = result.context("the tree service did not answer in time")?;
        result.map_err(|status| anyhow::anyhow!("{}", status.message()))?;
        *batch = items;
    }
    Ok(())
}
