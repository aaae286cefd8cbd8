//! The workflow service: graphs of steps, run in lanes, on bots leased from the tree.
//!
//! `api` implements `WorkflowService`, `HostService` and `TriggerService`. It runs the state machine of
//! `copse-workflow-core` in a [`Store`], and calls the tree service for leases and bot look-ups.

mod api;

use std::sync::Arc;

use copse_core::Namespace;
use copse_proto::v1::{
    host_service_server::HostServiceServer, trigger_service_server::TriggerServiceServer,
    workflow_service_server::WorkflowServiceServer,
};
use copse_runtime::{MAX_MESSAGE_BYTES, Routes, Shutdown};
use copse_server::auth::{Access, enforce_tool_policy};
use copse_store::{Database, Snapshot, Store};
use copse_workflow_core::engine::Engine;
use futures_util::future::BoxFuture;

/// Opens the service on `database`. `tree_routes` routes calls to the tree service, which need not
/// be available yet.
pub fn open_service(
    database: Database,
    tree_routes: Routes,
    access: &Access,
    shutdown: Shutdown,
) -> BoxFuture<'_, anyhow::Result<Routes>> {
    // Boxed, so that the future is compiled once, with this crate's optimization level, instead of
    // in each caller.
    Box::pin(build_routes(database, tree_routes, access, shutdown))
}

async fn build_routes(
    database: Database,
    tree_routes: Routes,
    access: &Access,
    shutdown: Shutdown,
) -> anyhow::Result<Routes> {
    let tree_routes = access
        .with_service_token(tree_routes)
        .request_whole_responses();
    let (lease_routes, tree_client) = (tree_routes.clone(), api::TreeClient(tree_routes.clone()));
    let sender = api::NotificationSender::new(shutdown.clone());
    let purger = api::Purger::new(shutdown.clone());
    let effects = move |store, namespace, snapshot: Arc<Snapshot<Engine>>| {
        purger.start_purge(&store, &namespace, &snapshot);
        run_effects(
            lease_routes.clone(),
            sender.clone(),
            store,
            namespace,
            snapshot,
        )
    };
    let store = Store::open_with_effects(database, shutdown.clone(), effects).await?;
    let namespace_routes = copse_server::start_namespace_service(
        vec![store.create_admin()],
        Some(tree_routes.clone()),
        &shutdown,
    );
    let workflow_server = WorkflowServiceServer::new(api::WorkflowServiceImpl {
        store: store.clone(),
        tree_client: tree_client.clone(),
        access: access.clone(),
    });
    let host_server = HostServiceServer::new(api::HostServiceImpl(store.clone(), access.clone()));
    let trigger_server = TriggerServiceServer::new(api::TriggerServiceImpl(store.clone()));
    let routes = Routes::default()
        .with_service(workflow_server.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .with_service(trigger_server.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .with_service(host_server.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .merge(&namespace_routes);
    let routes = access.with_auth_layer(
        enforce_tool_policy(
            copse_server::omission::limit_responses(&routes),
            tree_routes,
        ),
        tree_client,
    );
    Ok(access.with_step_check(routes, api::StoredSteps(store)))
}

/// Sends the leases and starts the notifications that `snapshot` has pending.
async fn run_effects(
    tree_routes: Routes,
    sender: api::NotificationSender,
    store: Store<Engine>,
    namespace: Namespace,
    snapshot: Arc<Snapshot<Engine>>,
) -> anyhow::Result<()> {
    if !snapshot.has_due_notifications() {
        return api::reconcile_leases(tree_routes, store, namespace, snapshot).await;
    }
    let (lease_result, delivery_result) = tokio::join!(
        api::reconcile_leases(tree_routes, store.clone(), namespace.clone(), snapshot),
        sender.start_deliveries(&store, &namespace)
    );
    lease_result.and(delivery_result)
}
