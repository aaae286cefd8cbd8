//! Calls that each target one replica to verify its recovery, because `RetryingClient` avoids an
//! unresponsive replica.

use std::slice;

use copse_proto::v1::{
    tree_service_client::TreeServiceClient, workflow_service_client::WorkflowServiceClient,
};
use copse_tests::Server;
use futures_util::future::join_all;

use super::{
    Load, MAX_CHILDREN,
    runs::{DRAFT_WORKFLOW_ID, build_workflow},
};
use crate::faults::retrying_client::{RetryingClient, rpc};

impl Load {
    /// Waits until each replica has served a write and a read, in the load's namespace.
    pub async fn wait_for_every_replica(&self, trees: &[Server], workflows: &[Server]) {
        let (_, saved_versions) = tokio::join!(
            join_all(trees.iter().map(call_tree_replica)),
            join_all(workflows.iter().map(call_workflow_replica)),
        );
        self.borrow_history().saved_versions.extend(saved_versions);
    }
}

async fn call_tree_replica(server: &Server) {
    let client = RetryingClient::new(slice::from_ref(server));
    let write_call = rpc!(
        client,
        write,
        TreeServiceClient::update_settings,
        UpdateSettingsRequest {
            max_children: MAX_CHILDREN
        }
    );
    write_call.await.unwrap();
    let read_call = rpc!(
        client,
        call,
        TreeServiceClient::get_bot,
        GetBotRequest { bot: "top" }
    );
    read_call.await.unwrap();
}

/// Saves and reads a workflow on `server`, and returns the saved version.
async fn call_workflow_replica(server: &Server) -> u64 {
    let client = RetryingClient::new(slice::from_ref(server));
    let write_call = rpc!(
        client,
        write,
        WorkflowServiceClient::save_workflow,
        SaveWorkflowRequest {
            workflow: build_workflow(DRAFT_WORKFLOW_ID, fastrand::u64(..).to_string())
        }
    );
    let version = write_call.await.unwrap().workflow.unwrap().version;
    let read_call = rpc!(
        client,
        call,
        WorkflowServiceClient::get_workflow,
        GetWorkflowRequest {
            workflow: DRAFT_WORKFLOW_ID
        }
    );
    assert!(read_call.await.unwrap().workflow.unwrap().version >= version);
    version
}
