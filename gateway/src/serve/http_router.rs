//! Routes the gateway's non-gRPC requests: the console, MCP, webhooks and JSON.

use axum::Router;
use copse_client::Api;
use copse_http::{json, mcp, webhook};
use copse_runtime::{Routes, Shutdown};
use copse_server::auth::Access;

/// Builds the router. Its requests have already passed the `Host` and `Origin` checks. Calls on
/// `routes` go through the same admission and metrics as gRPC calls.
pub fn build_router(routes: Routes, access: Access, shutdown: &Shutdown) -> Router {
    let service_api = Api::new(access.with_service_token(routes.clone()));
    let api = Api::new(routes);
    copse_console::build_router(api.clone(), access.clone())
        .merge(mcp::http::create_router(api.clone(), access.clone()))
        .merge(webhook::create_router(service_api))
        .merge(json::create_router(api, access, shutdown))
}
