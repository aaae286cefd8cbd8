//! The tree service: the roster of bots and their hierarchy, the send policy, and the channels in
//! which agents divide their work.
//!
//! ```text
//!   TreeService ──┐                 write: one command in a RosterTransaction
//!   LeaseService ─┼─▶ api ─▶ Store ───────────────────────────────▶ Roster
//!   PolicyService ┘                 read: a shared snapshot         (pure)
//!
//!   ChannelService ─▶ api ─▶ Store ───────────────────────────────▶ Channels (pure)
//! ```
//!
//! The state machines are in [`copse_tree_core`].

mod api;
mod classifier;

use std::sync::Arc;

use copse_proto::v1::{
    channel_service_server::ChannelServiceServer, lease_service_server::LeaseServiceServer,
    policy_service_server::PolicyServiceServer, tree_service_server::TreeServiceServer,
};
use copse_runtime::{MAX_MESSAGE_BYTES, Routes, Shutdown};
use copse_server::auth::{Access, enforce_tool_policy};
use copse_store::{Database, Store};
use futures_util::future::BoxFuture;

pub use self::classifier::{Classifier, ClassifierArgs};

/// Opens the stores of the state machines, and returns the routes of the gRPC services that use
/// them.
pub fn open_service(
    database: Database,
    classifier: Option<Classifier>,
    access: &Access,
    shutdown: Shutdown,
) -> BoxFuture<'_, anyhow::Result<Routes>> {
    // Boxed, so that the future is compiled once, with this crate's optimization level, and not in
    // each caller.
    Box::pin(build_routes(database, classifier, access, shutdown))
}

async fn build_routes(
    database: Database,
    classifier: Option<Classifier>,
    access: &Access,
    shutdown: Shutdown,
) -> anyhow::Result<Routes> {
    let channel_store = Store::open(database.clone(), shutdown.clone()).await?;
    let revocation_store = Store::open(database.clone(), shutdown.clone()).await?;
    let store = match classifier.map(Arc::new) {
        None => Store::open(database, shutdown.clone()).await?,
        Some(classifier) => {
            let classify_bot = move |store, namespace, _| {
                let classifier = classifier.clone();
                async move { classifier.classify_next_bot(&store, namespace).await }
            };
            Store::open_with_effects(database, shutdown.clone(), classify_bot).await?
        }
    };
    let admins = vec![channel_store.create_admin(), store.create_admin()];
    let namespace_routes = copse_server::start_namespace_service(admins, None, &shutdown);
    let channel_api = api::ChannelApi {
        store: channel_store,
        roster: store.clone(),
    };
    let api = api::Api {
        store,
        revocation_store,
        access: access.clone(),
        shutdown: shutdown.clone(),
    };
    let policy_routes = Routes::default().with_service(
        PolicyServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
    );
    let service_routes = Routes::default()
        .with_service(
            LeaseServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .with_service(
            ChannelServiceServer::new(channel_api).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .with_service(
            TreeServiceServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .merge(&namespace_routes);
    access
        .follow_revocations(service_routes.clone(), &shutdown)
        .await;
    let service_routes = enforce_tool_policy(service_routes, policy_routes.clone());
    // Routes are matched in order, and the policy service gets the most calls.
    Ok(access.with_auth_layer(
        copse_server::omission::limit_responses(&policy_routes.merge(&service_routes)),
        api,
    ))
}
