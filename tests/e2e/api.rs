//! Wrappers for the RPCs that many tests call. Each wrapper panics if its call fails.

use copse_core::Error;
use copse_proto::v1::{
    host_service_client::HostServiceClient, policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient, workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{AuthorizedChannel, Deployment, Token, WAIT_TIMEOUT};
use tonic::{
    Status,
    client::GrpcService,
    codegen::{Body, Bytes, StdError},
    transport::Channel,
};

pub struct ApiClient<C = Channel>(C);

impl ApiClient {
    /// Opens a new connection to the gateway.
    pub fn from_deployment(deployment: &Deployment) -> Self {
        Self(deployment.create_channel())
    }
}

impl ApiClient<AuthorizedChannel> {
    /// Opens a new connection to the gateway, whose calls carry `token`.
    pub fn from_deployment_as(deployment: &Deployment, token: &Token) -> Self {
        Self(deployment.create_channel_as(token))
    }
}

impl<C> ApiClient<C>
where
    C: GrpcService<tonic::body::Body> + Clone,
    C::Error: Into<StdError>,
    C::ResponseBody: Body<Data = Bytes> + Send + 'static,
    <C::ResponseBody as Body>::Error: Into<StdError> + Send,
{
    pub fn get_tree_client(&self) -> TreeServiceClient<C> {
        TreeServiceClient::new(self.0.clone())
    }

    pub fn get_policy_client(&self) -> PolicyServiceClient<C> {
        PolicyServiceClient::new(self.0.clone())
    }

    pub fn get_workflow_client(&self) -> WorkflowServiceClient<C> {
        WorkflowServiceClient::new(self.0.clone())
    }

    pub fn get_host_client(&self) -> HostServiceClient<C> {
        HostServiceClient::new(self.0.clone())
    }

    /// Returns the root bot's id, and creates the root if there is none.
    pub async fn ensure_root(&self) -> String {
        let response = self
            .get_tree_client()
            .ensure_root(EnsureRootRequest {})
            .await;
        response.unwrap().into_inner().bot.unwrap().id
    }

    pub async fn create_child(&self, id: &str, parent: &str) {
        self.get_tree_client()
            .create_child(build_child_request(id, parent))
            .await
            .unwrap();
    }

    pub async fn check_send(&self, sender: &str, target: &str) -> (Verdict, SendReason) {
        let response = self
            .get_policy_client()
            .check_send(build_send_request(sender, target))
            .await;
        let response = response.unwrap().into_inner();
        (response.verdict(), response.reason())
    }

    /// Saves a workflow with one node. The workflow and the node both have the id `id`.
    pub async fn save_one_step_workflow(&self, id: &str, node: Node) {
        let node = Node {
            id: id.into(),
            outputs: vec![NodeOutput {
                name: "out".into(),
                ..NodeOutput::default()
            }],
            ..node
        };
        self.save_workflow(id, vec![node], Vec::new()).await;
    }

    pub async fn save_workflow(&self, id: &str, nodes: Vec<Node>, edges: Vec<Edge>) {
        let workflow = Workflow {
            id: id.into(),
            max_concurrent: Some(8),
            nodes,
            edges,
            ..Default::default()
        };
        let request = SaveWorkflowRequest {
            workflow: Some(workflow),
            ..Default::default()
        };
        self.get_workflow_client()
            .save_workflow(request)
            .await
            .unwrap();
    }

    /// Starts a run of `workflow` with `brief`, and returns the run's id.
    pub async fn start_run(&self, workflow: &str, brief: &str) -> String {
        let response = self
            .get_workflow_client()
            .start_run(build_start_request(workflow, brief))
            .await;
        response.unwrap().into_inner().run.unwrap().id
    }

    pub async fn get_run(&self, id: &str) -> Run {
        let request = GetRunRequest {
            run: id.into(),
            ..Default::default()
        };
        let response = self.get_workflow_client().get_run(request).await;
        response.unwrap().into_inner().run.unwrap()
    }

    pub async fn wait_until_done(&self, id: &str) -> Run {
        self.wait_for_status(id, RunStatus::Done).await
    }

    pub async fn wait_until_failed(&self, id: &str) -> RunFailure {
        self.wait_for_status(id, RunStatus::Failed)
            .await
            .failure
            .unwrap()
    }

    pub async fn list_attempts(&self, run_id: &str) -> Vec<Attempt> {
        let request = ListAttemptsRequest {
            run: run_id.into(),
            ..Default::default()
        };
        let response = self.get_workflow_client().list_attempts(request).await;
        response.unwrap().into_inner().attempts
    }

    async fn wait_for_status(&self, id: &str, expected: RunStatus) -> Run {
        let request = WaitRunRequest {
            run: id.into(),
            wait: WAIT_TIMEOUT.try_into().ok(),
        };
        let response = self.get_workflow_client().wait_run(request).await;
        let run = response.unwrap().into_inner().run.unwrap();
        assert_eq!(run.status(), expected, "{:?} {:?}", run.failure, run.nodes);
        run
    }
}

/// Returns a request for a bot whose name and role equal `id`.
pub fn build_child_request(id: &str, parent: &str) -> CreateChildRequest {
    CreateChildRequest {
        id: id.into(),
        name: id.into(),
        role: id.into(),
        parent: parent.into(),
    }
}

pub fn build_send_request(sender: &str, target: &str) -> CheckSendRequest {
    CheckSendRequest {
        sender: sender.into(),
        target: target.into(),
        ..Default::default()
    }
}

pub fn build_start_request(workflow: &str, brief: &str) -> StartRunRequest {
    StartRunRequest {
        workflow: workflow.into(),
        task: Some(Task {
            brief: brief.into(),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Returns the `ErrorReason` of `status`. Panics if it has none, since every Copse error has one.
pub fn get_error_reason(status: &Status) -> ErrorReason {
    Error::get_reason(status).unwrap_or_else(|| panic!("no reason in {status:?}"))
}
