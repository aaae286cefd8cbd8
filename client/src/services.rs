//! The names of the gRPC services that each server implements.

use copse_proto::v1::{
    channel_service_server, host_service_server, lease_service_server, namespace_service_server,
    policy_service_server, tree_service_server, trigger_service_server, workflow_service_server,
};

pub const TREE_SERVICES: &[&str] = &[
    tree_service_server::SERVICE_NAME,
    policy_service_server::SERVICE_NAME,
    lease_service_server::SERVICE_NAME,
    channel_service_server::SERVICE_NAME,
];
pub const WORKFLOW_SERVICES: &[&str] = &[
    workflow_service_server::SERVICE_NAME,
    host_service_server::SERVICE_NAME,
    trigger_service_server::SERVICE_NAME,
    // The tree service implements it too, for its own data alone.
    namespace_service_server::SERVICE_NAME,
];
