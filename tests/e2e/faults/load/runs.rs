//! The workflow service's clients, which save a workflow, start runs, or act as hosts.

use copse_proto::v1::{
    self, Edge, Node, NodeOutput, ReportStatus, RunStatus, StepAccepted, StepReply, StepReport,
    Task, Workflow, host_service_client::HostServiceClient, step_report::Report,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::with_timeout;
use futures_util::future::join_all;

use super::{Load, fan_outs::FAN_OUT_WORKFLOW_ID};
use crate::faults::{
    history::{FinalState, Step},
    retrying_client::{INITIAL_TIMEOUT, rpc},
};

pub const MAX_CONCURRENT: u32 = 3;
/// The node ids of `FORK_WORKFLOW_ID`. `build` and `test` run in parallel after `plan`.
pub const NODE_IDS: [&str; 3] = ["plan", "build", "test"];
const FORK_WORKFLOW_ID: &str = "fork";
pub const DRAFT_WORKFLOW_ID: &str = "draft";

pub(super) fn build_workflow(id: &str, description: String) -> Workflow {
    let build_node = |id: &str| Node {
        id: id.into(),
        outputs: vec![NodeOutput {
            name: "result".into(),
            ..NodeOutput::default()
        }],
        ..Default::default()
    };
    let build_edge = |target: &&str| Edge {
        source: NODE_IDS[0].into(),
        target: (*target).into(),
        ..Default::default()
    };
    Workflow {
        id: id.into(),
        description,
        max_concurrent: Some(MAX_CONCURRENT),
        nodes: NODE_IDS.map(build_node).into(),
        edges: NODE_IDS[1..].iter().map(build_edge).collect(),
        ..Default::default()
    }
}

/// Returns a long-poll duration that is shorter than `INITIAL_TIMEOUT`.
fn get_poll_duration() -> prost_types::Duration {
    (INITIAL_TIMEOUT / 2).try_into().unwrap()
}

impl Load {
    pub(super) async fn prepare_workflow(&self) {
        self.save_workflow(build_workflow(FORK_WORKFLOW_ID, String::new()))
            .await;
    }

    pub(super) async fn save_draft(&self) {
        let description = format!("edition {}", self.borrow_history().saved_versions.len());
        let version = self
            .save_workflow(build_workflow(DRAFT_WORKFLOW_ID, description))
            .await;
        self.borrow_history().saved_versions.push(version);
    }

    pub(super) async fn save_workflow(&self, workflow: Workflow) -> u64 {
        let save_call = rpc!(
            self.workflow_client,
            write,
            WorkflowServiceClient::save_workflow,
            SaveWorkflowRequest { workflow: workflow }
        );
        save_call.await.unwrap().workflow.unwrap().version
    }

    pub(super) async fn complete_run(&self) {
        self.complete_run_during(async {}).await;
    }

    /// Starts a run, awaits `action`, and then waits for the run to end.
    pub async fn complete_run_during(&self, action: impl Future<Output = ()>) {
        let task = Task {
            title: "Carry on".into(),
            ..Default::default()
        };
        let run = self.start_run(FORK_WORKFLOW_ID, task).await;
        action.await;
        let run = self.wait_for_run_end(run).await;
        self.borrow_history().runs.push(run);
    }

    pub(super) async fn start_run(&self, workflow: &str, task: Task) -> v1::Run {
        let start_call = rpc!(
            self.workflow_client,
            write,
            WorkflowServiceClient::start_run,
            StartRunRequest {
                workflow: workflow,
                task: task
            }
        );
        start_call.await.unwrap().run.unwrap()
    }

    pub(super) async fn wait_for_run_end(&self, mut run: v1::Run) -> v1::Run {
        let wait_future = with_timeout("a run's end", async {
            while !matches!(run.status(), RunStatus::Done | RunStatus::Failed) {
                let wait_call = rpc!(
                    self.workflow_client,
                    call,
                    WorkflowServiceClient::wait_run,
                    WaitRunRequest {
                        run: &run.id,
                        wait: get_poll_duration()
                    }
                );
                run = wait_call.await.unwrap().run.unwrap();
            }
        });
        wait_future
            .await
            .unwrap_or_else(|error| panic!("{error}: {run:#?}"));
        run
    }

    pub(super) async fn run_host(&self, host_index: u32) {
        let host_id = &format!("host-{host_index}");
        loop {
            let poll_call = rpc!(
                self.workflow_client,
                write,
                HostServiceClient::poll,
                PollRequest {
                    host_id: host_id,
                    max_steps: 2_u32,
                    confirm: true,
                    wait: get_poll_duration()
                }
            );
            let poll_response = poll_call.await.unwrap();
            join_all(
                poll_response
                    .steps
                    .into_iter()
                    .map(|step| self.execute_step(host_id, step)),
            )
            .await;
            if !poll_response.releases.is_empty() {
                let run_ids: Vec<_> = poll_response
                    .releases
                    .into_iter()
                    .map(|release| release.run_id)
                    .collect();
                let report_call = rpc!(
                    self.workflow_client,
                    call,
                    HostServiceClient::report,
                    ReportRequest {
                        host_id: host_id,
                        released_run_ids: run_ids
                    }
                );
                report_call.await.unwrap();
            }
        }
    }

    async fn execute_step(&self, host_id: &str, step: v1::Step) {
        let send_report = async |report| {
            let reports = [StepReport {
                token: step.token.clone(),
                report: Some(report),
                ..StepReport::default()
            }];
            let report_call = rpc!(
                self.workflow_client,
                call,
                HostServiceClient::report,
                ReportRequest {
                    host_id: host_id,
                    reports: reports
                }
            );
            report_call.await.unwrap().outcomes[0].status()
        };
        match send_report(Report::Accepted(StepAccepted {})).await {
            ReportStatus::Recorded | ReportStatus::Repeated => {}
            ReportStatus::OfferLapsed | ReportStatus::Withdrawn => return,
            status => panic!("{status:?} for accepting {step:?}"),
        }
        let bot = &step.bot.as_ref().unwrap().id;
        let send_reason = self.check_send(bot, "top", None).await.reason();
        let send_reply = async || {
            let text = fastrand::u64(..).to_string();
            let reply = StepReply {
                text: text.clone(),
                ..Default::default()
            };
            (text, send_report(Report::Reply(reply)).await)
        };
        let replies = tokio::join!(send_reply(), send_reply()).into();
        self.borrow_history().steps.push(Step {
            run: step.run_id,
            node: step.node_id,
            item: step.inputs.get("item").cloned(),
            send_reason,
            replies,
        });
    }

    /// Reads every run, the state of the runs' bots and leases, and the draft workflow.
    pub(super) async fn read_runs(&self) -> FinalState {
        let (mut final_state, mut page_token) = (FinalState::default(), String::new());
        loop {
            let list_call = rpc!(
                self.workflow_client,
                call,
                WorkflowServiceClient::list_runs,
                ListRunsRequest {
                    page_token: page_token
                }
            );
            let page = list_call.await.unwrap();
            for listed_run in page.runs {
                if listed_run.workflow_id != FAN_OUT_WORKFLOW_ID {
                    for node in NODE_IDS {
                        let bot = format!("run:{}:{node}", listed_run.id);
                        let reason = self.check_send(&bot, "top", None).await.reason();
                        final_state.run_bots.push((bot, reason));
                    }
                }
                let get_run_call = rpc!(
                    self.workflow_client,
                    call,
                    WorkflowServiceClient::get_run,
                    GetRunRequest { run: listed_run.id }
                );
                final_state.runs.extend(get_run_call.await.unwrap().run);
            }
            page_token = page.next_page_token;
            if page_token.is_empty() {
                break;
            }
        }
        let list_leases_call = rpc!(
            self.workflow_client,
            call,
            WorkflowServiceClient::list_leases,
            ListLeasesRequest {}
        );
        final_state.leases = list_leases_call.await.unwrap().leases;
        let get_call = rpc!(
            self.workflow_client,
            call,
            WorkflowServiceClient::get_workflow,
            GetWorkflowRequest {
                workflow: DRAFT_WORKFLOW_ID
            }
        );
        final_state.saved_workflow = get_call.await.unwrap().workflow.unwrap();
        final_state
    }
}
