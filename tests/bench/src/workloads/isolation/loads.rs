//! The heavy loads. Each prepares its data in the default namespace, and is then measured.

use std::{ops::Range, time::Instant};

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, BytesMut};
use copse_core::Error;
use copse_proto::v1::{
    host_service_client::HostServiceClient, tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{AuthorizedChannel, Deployment, Token};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::probe::{Measurement, Probe};
use crate::{
    context::BenchContext,
    fixtures::{
        chain_workflow::{ChainWorkflow, run_with_host},
        organization::Organization,
    },
    h2_client::H2Client,
};

const MAX_NODES: usize = 256;
const MAX_TRIGGERS: usize = 64;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum Load {
    PlainTidy,
    VariedTidy,
    LargeCards,
    ManyTriggers,
    Deletion,
    Migration,
    LargeBriefs,
    StalledCalls,
    LargeWorkflows,
}

impl Load {
    pub const ALL: [Self; 9] = [
        Self::PlainTidy,
        Self::VariedTidy,
        Self::LargeCards,
        Self::ManyTriggers,
        Self::Deletion,
        Self::Migration,
        Self::LargeBriefs,
        Self::StalledCalls,
        Self::LargeWorkflows,
    ];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::PlainTidy => "registering and tidying 32,000 bots",
            Self::VariedTidy => "a tidy of 46,810 varied bots",
            Self::LargeCards => "16 large cards and 64 nested triggers",
            Self::ManyTriggers => "saves and cards among 5,000 workflows",
            Self::Deletion => "deleting a history of 100,000 runs",
            Self::Migration => "saves that migrate 1,000 runs",
            Self::LargeBriefs => "256 parallel nodes with a 1 MiB brief",
            Self::StalledCalls => "116 calls that never send their message",
            Self::LargeWorkflows => "saving 16 MB workflows up to the quota",
        }
    }

    pub async fn run_with_probe(
        self,
        context: &BenchContext,
        deployment: &Deployment,
        probe: &Probe,
    ) -> Result<Measurement> {
        let tenant = Tenant {
            channel: deployment.create_channel_as(&Token::new_owner()),
            context,
            probe,
        };
        match self {
            Self::PlainTidy => tenant.tidy_plain_bots().await,
            Self::VariedTidy => tenant.tidy_varied_bots().await,
            Self::LargeCards => tenant.ingest_large_cards().await,
            Self::ManyTriggers => tenant.ingest_among_many_triggers().await,
            Self::Deletion => tenant.delete_long_history().await,
            Self::Migration => tenant.migrate_runs().await,
            Self::LargeBriefs => tenant.run_large_briefs().await,
            Self::StalledCalls => tenant.stall_calls(deployment).await,
            Self::LargeWorkflows => tenant.fill_quota().await,
        }
    }
}

struct Tenant<'a> {
    channel: AuthorizedChannel,
    context: &'a BenchContext,
    probe: &'a Probe,
}

impl Tenant<'_> {
    async fn tidy_plain_bots(&self) -> Result<Measurement> {
        let register_bot = async |index| {
            let request = RegisterBotRequest {
                name: Some(format!("Bot {index}")),
                ..Default::default()
            };
            TreeServiceClient::new(self.channel.clone())
                .register_bot(request)
                .await?;
            Ok(())
        };
        let load = async {
            run_concurrently(0..self.context.scale_size(32_000), register_bot).await?;
            self.run_tidy().await
        };
        self.probe.measure_during(load).await
    }

    async fn tidy_varied_bots(&self) -> Result<Measurement> {
        Organization::seed_bots(self.channel.clone(), self.context.scale_size(46_810)).await?;
        self.probe.measure_during(self.run_tidy()).await
    }

    async fn ingest_large_cards(&self) -> Result<Measurement> {
        let triggers = (1..=MAX_TRIGGERS)
            .map(|length| "周".repeat(length))
            .collect();
        self.save_workflow(Workflow {
            triggers,
            ..build_workflow("nested", 1, "")
        })
        .await?;
        let ingest_card = async |index| {
            let card = Card {
                id: format!("card{index}"),
                note: "周".repeat(self.context.scale_size(100_000)),
                criteria: vec!["周".repeat(2_000); self.context.scale_size(100)],
                ..Default::default()
            };
            self.ingest_card(card, "nested").await
        };
        self.measure_repeatedly(async |_| run_concurrently(0..16, &ingest_card).await)
            .await
    }

    async fn ingest_among_many_triggers(&self) -> Result<Measurement> {
        let get_trigger = |workflow_index: usize, index: usize| {
            let mut rng = fastrand::Rng::with_seed((workflow_index * MAX_TRIGGERS + index) as u64);
            (0..64).map(|_| rng.lowercase()).collect::<String>()
        };
        let save_workflow = async |index: usize| {
            self.save_workflow(Workflow {
                triggers: (0..MAX_TRIGGERS)
                    .map(|trigger_index| get_trigger(index, trigger_index))
                    .collect(),
                ..build_workflow(&format!("w{index}"), 1, &fastrand::u64(..).to_string())
            })
            .await
        };
        run_concurrently(0..self.context.scale_size(5_000), &save_workflow).await?;
        self.measure_repeatedly(async |round| {
            save_workflow(0).await?;
            let card = Card {
                id: format!("card{round}"),
                title: get_trigger(0, 0),
                ..Default::default()
            };
            self.ingest_card(card, "w0").await
        })
        .await
    }

    async fn delete_long_history(&self) -> Result<Measurement> {
        let workflow = ChainWorkflow::save_new(self.channel.clone(), "old".into(), 1).await?;
        let runs = run_concurrently(0..self.context.scale_size(100_000), async |_| {
            workflow.run_once().await.map(drop)
        });
        run_with_host(self.channel.clone(), runs).await?;
        let load = async {
            let workflow = workflow.id.clone();
            self.get_workflow_client()
                .delete_workflow(DeleteWorkflowRequest { workflow })
                .await?;
            // The server may delete the rows after `DeleteWorkflow` returns.
            tokio::time::sleep(self.context.duration).await;
            Ok(())
        };
        self.probe.measure_during(load).await
    }

    /// Measures during repeated `SaveWorkflow` calls. Each changes the nodes after a pending
    /// approval step, so every run requests its approval again.
    async fn migrate_runs(&self) -> Result<Measurement> {
        let save_workflow = async |round: usize| {
            let mut workflow = build_workflow("gated", MAX_NODES, &format!("Version {round}"));
            workflow.nodes[0].approval = Some(Approval::default());
            let build_edge = |pair: &[Node]| Edge {
                source: pair[0].id.clone(),
                target: pair[1].id.clone(),
                ..Default::default()
            };
            workflow.edges = workflow.nodes.windows(2).map(build_edge).collect();
            self.save_workflow(workflow).await
        };
        save_workflow(0).await?;
        let start_run = async |_| self.start_run("gated", "A task.".into()).await.map(drop);
        run_concurrently(1..self.context.scale_size(1_000), start_run).await?;
        let last_run_id = self.start_run("gated", "A task.".into()).await?;
        while self
            .get_run(&last_run_id)
            .await?
            .iter_awaiting_nodes()
            .next()
            .is_none()
        {
            tokio::task::yield_now().await;
        }
        self.measure_repeatedly(async |round| {
            save_workflow(round + 1).await?;
            let attempts = self.get_run(&last_run_id).await?.nodes[0].attempts;
            ensure!(
                attempts as usize == round + 2,
                "the approval was requested {attempts} times, expected {}",
                round + 2
            );
            Ok(())
        })
        .await
    }

    async fn run_large_briefs(&self) -> Result<Measurement> {
        let node_count = self.context.scale_size(MAX_NODES);
        self.save_workflow(build_workflow("wide", node_count, ""))
            .await?;
        let load = async {
            let brief: String = (0..MIB).map(|_| fastrand::alphanumeric()).collect();
            let run_ids = [
                self.start_run("wide", brief.clone()).await?,
                self.start_run("wide", brief).await?,
            ];
            let mut host_client = HostServiceClient::new(self.channel.clone());
            let mut step_tokens = Vec::new();
            while step_tokens.len() < run_ids.len() * node_count {
                let poll_request = PollRequest {
                    host_id: "wide".into(),
                    max_steps: 256,
                    ..Default::default()
                };
                step_tokens.extend(
                    host_client
                        .poll(poll_request)
                        .await?
                        .into_inner()
                        .steps
                        .into_iter()
                        .map(|step| step.token),
                );
            }
            let build_report = |token| StepReport {
                token,
                report: Some(step_report::Report::Reply(StepReply::default())),
                ..StepReport::default()
            };
            host_client
                .report(ReportRequest {
                    host_id: "wide".into(),
                    reports: step_tokens.into_iter().map(build_report).collect(),
                    ..Default::default()
                })
                .await?;
            for run in run_ids {
                let run = self
                    .get_workflow_client()
                    .wait_run(WaitRunRequest { run, wait: None })
                    .await?;
                let status = run
                    .into_inner()
                    .run
                    .context("the response has no run")?
                    .status();
                ensure!(status == RunStatus::Done, "the run is {status:?}");
            }
            Ok(())
        };
        self.probe.measure_during(load).await
    }

    /// Measures during calls whose declared message sizes exceed, in total, the server's request
    /// memory budget.
    async fn stall_calls(&self, deployment: &Deployment) -> Result<Measurement> {
        let client = H2Client::connect(
            deployment.get_gateway(),
            "copse.v1.WorkflowService/StartRun",
        )
        .await?;
        let mut calls = Vec::new();
        for size in [16 * MIB; 12]
            .into_iter()
            .chain([MIB; 64])
            .chain((0..40).map(|shift| MIB >> (shift / 2)))
        {
            let mut prefix = BytesMut::from(&[0][..]);
            prefix.put_u32(size as u32);
            calls.push(client.send_partial(prefix.freeze()).await?);
        }
        self.measure_repeatedly(async |_| {
            tokio::time::sleep(self.context.duration).await;
            Ok(())
        })
        .await
    }

    async fn fill_quota(&self) -> Result<Measurement> {
        let prompt: String = (0..60_000).map(|_| fastrand::alphanumeric()).collect();
        let load = async {
            for index in 0..self.context.scale_size(80) {
                let workflow = build_workflow(
                    &format!("w{index}"),
                    self.context.scale_size(MAX_NODES),
                    &prompt,
                );
                if let Err(error) = self.save_workflow(workflow).await {
                    let reason = error.downcast_ref().and_then(Error::get_reason);
                    ensure!(
                        reason == Some(ErrorReason::LimitReached) && index > 0,
                        error
                    );
                    break;
                }
            }
            Ok(())
        };
        self.probe.measure_during(load).await
    }

    /// Repeats `run_round` for the duration of one measurement, and at least once.
    async fn measure_repeatedly(
        &self,
        run_round: impl AsyncFn(usize) -> Result<()>,
    ) -> Result<Measurement> {
        let load = async {
            let start_time = Instant::now();
            for index in 0.. {
                run_round(index).await?;
                if start_time.elapsed() >= self.context.duration {
                    break;
                }
            }
            Ok(())
        };
        self.probe.measure_during(load).await
    }

    fn get_workflow_client(&self) -> WorkflowServiceClient<AuthorizedChannel> {
        WorkflowServiceClient::new(self.channel.clone())
    }

    async fn run_tidy(&self) -> Result<()> {
        TreeServiceClient::new(self.channel.clone())
            .tidy(TidyRequest::default())
            .await?;
        Ok(())
    }

    async fn save_workflow(&self, workflow: Workflow) -> Result<()> {
        let request = SaveWorkflowRequest {
            workflow: Some(workflow),
            ..Default::default()
        };
        self.get_workflow_client().save_workflow(request).await?;
        Ok(())
    }

    async fn start_run(&self, workflow: &str, brief: String) -> Result<String> {
        let request = StartRunRequest {
            workflow: workflow.into(),
            task: Some(Task {
                brief,
                ..Default::default()
            }),
            ..Default::default()
        };
        let response = self
            .get_workflow_client()
            .start_run(request)
            .await?
            .into_inner();
        Ok(response.run.context("no run was started")?.id)
    }

    async fn get_run(&self, run_id: &str) -> Result<Run> {
        let request = GetRunRequest {
            run: run_id.into(),
            ..Default::default()
        };
        self.get_workflow_client()
            .get_run(request)
            .await?
            .into_inner()
            .run
            .context("the response has no run")
    }

    async fn ingest_card(&self, card: Card, expected_workflow: &str) -> Result<()> {
        let request = IngestCardRequest { card: Some(card) };
        let response = self
            .get_workflow_client()
            .ingest_card(request)
            .await?
            .into_inner();
        ensure!(response.workflow_id == expected_workflow, "{response:?}");
        Ok(())
    }
}

/// Builds a workflow of unconnected nodes that all have `prompt`.
fn build_workflow(id: &str, node_count: usize, prompt: &str) -> Workflow {
    let build_node = |index| Node {
        id: format!("n{index}"),
        prompt: prompt.into(),
        ..Default::default()
    };
    Workflow {
        id: id.into(),
        max_concurrent: Some(8),
        nodes: (0..node_count).map(build_node).collect(),
        ..Default::default()
    }
}

async fn run_concurrently(
    indexes: Range<usize>,
    call: impl AsyncFn(usize) -> Result<()>,
) -> Result<()> {
    let calls = stream::iter(indexes).map(|index| call(index));
    calls.buffer_unordered(64).try_collect().await
}
