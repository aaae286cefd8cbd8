//! A server with a key, and a scenario host in one SDK's language.
//!
//! The two scenario hosts have the same handlers, which the node's id selects. `echo`, `gated`
//! and `blocking` first print `started RUN_ID`, and a release prints `released RUN_ID`. To wait at a
//! gate, a handler polls for a file in the host's directory.
//!
//! | Node | Handler |
//! |---|---|
//! | `echo` | Returns the brief as the output `out` |
//! | `gated` | Waits at `first`, prints `resumed RUN_ID`, waits at `second`, prints `finished RUN_ID` and echoes. If cancelled, it prints `cancelled RUN_ID` |
//! | `raising` | Raises an error whose message is the brief |
//! | `blocking` | Blocks the event loop until `first` opens, and echoes |
//! | `deferring` | Reports 5 input tokens and raises `RetryLater` on its first call, and then echoes |
//! | `reporting` | Reports transcript entries and usage, before and after it waits at `first` |
//! | `oversized` | Returns as many characters as the brief specifies |
//! | any other | A tree bot's turn. `Chief` delegates to `Coder` and `Tester`, and then returns its text |

use std::fs;

use copse_proto::v1::{Node, NodeInput, Run};
use copse_tests::{
    AuthorizedChannel, Deployment, Process, ProcessSpec, Sdk, Storage, Token, Topology,
};

use crate::api::ApiClient;

pub struct Fixture {
    sdk: Sdk,
    pub deployment: Deployment,
    /// Calls the server as the owner.
    pub api: ApiClient<AuthorizedChannel>,
}

pub struct ScenarioHost {
    pub process: Process,
}

impl Fixture {
    pub async fn new(sdk: Sdk) -> Self {
        let storage = Storage::create_sqlite().unwrap();
        let deployment = Deployment::start_with_key(Topology::OneProcess, storage);
        let deployment = deployment.await.unwrap();
        Self {
            sdk,
            api: ApiClient::from_deployment_as(&deployment, &Token::new_owner()),
            deployment,
        }
    }

    /// Restarts the server, and replaces the connection of `api`.
    pub async fn restart_server(&mut self) {
        self.deployment.restart().await.unwrap();
        self.api = ApiClient::from_deployment_as(&self.deployment, &Token::new_owner());
    }

    /// Starts a host with a concurrency of 1, so that a leaked slot stops every later step.
    pub fn spawn_host(&self) -> ScenarioHost {
        self.spawn_host_with(|spec| spec)
    }

    /// Like `spawn_host`. `configure` may set `CONCURRENCY`, `HEARTBEAT_SECONDS` and `LABELS`.
    pub fn spawn_host_with(
        &self,
        configure: impl FnOnce(ProcessSpec) -> ProcessSpec,
    ) -> ScenarioHost {
        let server = self.deployment.get_gateway();
        let spec = self
            .sdk
            .build_program_spec("tests/e2e/sdk/scenario_host", server);
        let process = Process::spawn(&configure(spec.unwrap())).unwrap();
        ScenarioHost { process }
    }

    /// Starts a run whose only node is `node_id`, and returns the run's id.
    pub async fn start_step(&self, node_id: &str, brief: &str) -> String {
        self.start_node(node_id, Node::default(), brief).await
    }

    pub async fn start_node(&self, node_id: &str, node: Node, brief: &str) -> String {
        let inputs = vec![NodeInput {
            name: "brief".into(),
            required: true,
        }];
        self.api
            .save_one_step_workflow(node_id, Node { inputs, ..node })
            .await;
        self.api.start_run(node_id, brief).await
    }

    /// Waits until the run is done, and asserts that its one attempt returned `expected`.
    pub async fn assert_output(&self, run_id: &str, expected: &str) {
        let run = self.api.wait_until_done(run_id).await;
        assert_eq!((get_output(&run), run.nodes[0].attempts), (expected, 1));
    }

    /// Asserts that the host executes a new step.
    pub async fn assert_host_is_available(&self) {
        let run_id = self.start_step("echo", "Another step").await;
        self.assert_output(&run_id, "Another step").await;
    }
}

impl ScenarioHost {
    /// Waits until the host has printed `event` for the run `run_id`.
    pub async fn wait_for_event(&mut self, event: &str, run_id: &str) {
        let line = format!("{event} {run_id}");
        self.process.wait_for_output(&line).await.unwrap();
    }

    pub fn count_events(&self, event: &str, run_id: &str) -> usize {
        let line = format!("{event} {run_id}\n");
        self.process.read_log().matches(&line).count()
    }

    pub fn open_gates(&self, names: &[&str]) {
        for name in names {
            fs::write(self.process.directory().join(name), "").unwrap();
        }
    }
}

/// Returns the output `out` of the run's first node.
pub fn get_output(run: &Run) -> &str {
    &run.nodes[0].outputs["out"]
}
