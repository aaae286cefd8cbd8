//! The throughput of a request sequence on an idle server, and then under a background load.

use std::{cell::Cell, convert::Infallible, time::Duration};

use anyhow::{Result, bail};
use copse_tests::{Deployment, Storage};
use futures_util::{StreamExt, TryStreamExt, future::select_all, stream};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{
    client::Client,
    operations::{TwoStepRun, build_two_step_workflow, open_channel, spawn_channel},
    response::{ANY, get_string},
};
use crate::{
    context::BenchContext,
    fixtures::{full_tree::FullTree, organization::Organization},
    measure::{Sample, Samples},
    report::table::{Table, format_count, format_duration, format_share},
    store::Store,
};

const CONCURRENCY: usize = 16;
const MAX_CHANNEL_DEPTH: usize = 8;
const SHORT_RUN: Operation = Operation::Run { reply: "Fine." };

/// The request sequence that is measured.
#[derive(Clone, Copy)]
enum Operation<'a> {
    Check {
        sender: &'a str,
        target: &'a str,
        verdict: &'a str,
    },
    Update,
    Turn {
        has_id: bool,
    },
    Run {
        reply: &'a str,
    },
    Post {
        channel_id: &'a str,
    },
}

impl Operation<'_> {
    fn get_label(self) -> &'static str {
        match self {
            Self::Check { .. } => "a check",
            Self::Update => "an update",
            Self::Turn { .. } => "a turn",
            Self::Run { .. } => "a run of two steps",
            Self::Post { .. } => "a post and a heartbeat",
        }
    }

    /// Sends the operation's requests. `sequence_number` must be unique, since ids derive from it.
    async fn send_requests(self, client: &Client, sequence_number: usize) -> Result<()> {
        match self {
            Self::Check {
                sender,
                target,
                verdict,
            } => {
                let request = json!({"sender": sender, "target": target});
                let expected = json!({"verdict": verdict});
                client.call_rpc("CheckSend", request, expected).await?;
            }
            Self::Update => {
                let label = format!("label {sequence_number}");
                let request = json!({"bot": "dev", "label": label});
                let expected = json!({"bot": {"label": label}});
                client.call_rpc("UpdateBot", request, expected).await?;
            }
            Self::Turn { has_id } => {
                let turn_id = if has_id {
                    format!("turn-{sequence_number}")
                } else {
                    String::new()
                };
                for event in ["turnStart", "turnEnd"] {
                    let request = json!({"events": [{"botId": "dev", event: {"turnId": turn_id}}]});
                    let expected = json!({"unknownBotIds": []});
                    client.call_rpc("RecordActivity", request, expected).await?;
                }
            }
            Self::Run { reply } => {
                let run = TwoStepRun {
                    workflow_id: "busy",
                    host_id: &format!("host-{sequence_number}"),
                    task: json!({"title": format!("Task {sequence_number}")}),
                    output: reply,
                    last_reply: reply,
                };
                run.run_to_completion(client).await?;
            }
            Self::Post { channel_id } => {
                let text = format!("Step {sequence_number}");
                let kind = "CHANNEL_EVENT_KIND_STATUS";
                let request = json!({"channel": channel_id, "kind": kind, "text": text});
                let expected = json!({"number": ANY});
                client.call_rpc("PostEvent", request, expected).await?;
                let request = json!({"channel": channel_id, "usage": {"inputTokens": 900}});
                client.call_rpc("Heartbeat", request, json!({})).await?;
            }
        }
        Ok(())
    }
}

pub async fn measure_contention(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new(
        format!("{CONCURRENCY} clients, on an idle server and under background load"),
        &[
            "",
            "operation",
            "load",
            "idle /s",
            "loaded /s",
            "idle CPU",
            "loaded CPU",
            "idle p99",
            "loaded p99",
        ],
    );
    for &store in &context.stores {
        context.cpus.use_both_cpus()?;
        let deployment = store.start_server().await?;
        let client = Client::new(deployment.get_gateway());
        register_bots(&client).await?;
        let mut runner = Runner {
            context,
            store,
            deployment: &deployment,
            channel_id: open_root_channel(&client).await?,
            waiting_run_id: seed_workflows(&client).await?,
            client,
            table: &mut table,
            next_sequence_number: Cell::new(0),
        };
        runner.measure_with_open_calls().await?;
        runner.measure_with_larger_inputs().await?;
        runner.measure_with_two_replicas().await?;
        runner.measure_with_many_namespaces().await?;
        runner.measure_with_tidies().await?;
    }
    Ok(table)
}

/// Measures each kind of load on one server, and adds a row to `table` for each.
struct Runner<'a> {
    context: &'a BenchContext,
    store: Store,
    deployment: &'a Deployment,
    client: Client,
    channel_id: String,
    waiting_run_id: String,
    table: &'a mut Table,
    next_sequence_number: Cell<usize>,
}

impl Runner<'_> {
    /// Measures operations under a load of long polls and watches, most of which receive no
    /// response.
    async fn measure_with_open_calls(&mut self) -> Result<()> {
        let channel_id = &self.channel_id.clone();
        let post_operation = Operation::Post { channel_id };
        let poll_request = json!({"hostId": "parked", "workflows": ["idle"], "wait": "60s"});
        let wait_request = json!({"run": self.waiting_run_id, "wait": "600s"});
        let other_workflow_request = json!({"workflow": "idle"});
        let other_channel_request = json!({"channel": open_root_channel(&self.client).await?});
        for (operation, call_count, method_label, request) in [
            (SHORT_RUN, 1000, "Poll", poll_request),
            (SHORT_RUN, 1000, "WaitRun", wait_request),
            (SHORT_RUN, 100, "WatchRuns", json!({})),
            (
                SHORT_RUN,
                100,
                "WatchRuns, of another workflow",
                other_workflow_request,
            ),
            (Operation::Update, 100, "WatchTree", json!({})),
            (post_operation, 100, "WatchChannel", json!({})),
            (
                post_operation,
                1000,
                "WatchChannel, of another",
                other_channel_request,
            ),
        ] {
            let call_count = self.context.scale_size(call_count);
            let load_name = format!(
                "{} calls of {method_label}",
                format_count(call_count as f64)
            );
            if self.context.is_selected(&load_name) {
                let start_call = |_| Box::pin(self.keep_call_open(method_label, request.clone()));
                let load = async { select_all((0..call_count).map(start_call)).await.0 };
                let samples = self.measure_idle_and_loaded(operation, load).await?;
                self.add_row(operation, &load_name, samples);
            }
        }
        Ok(())
    }

    /// Keeps a call to `method_label` open on a dedicated connection, and discards its responses.
    async fn keep_call_open(&self, method_label: &str, request: Value) -> Result<Infallible> {
        let client = Client::new(self.deployment.get_gateway());
        loop {
            let (mut body, start) = client.start_rpc(method_label, request.clone()).await?;
            while body.frame().await.transpose()?.is_some() {}
            let elapsed = start.elapsed();
            if elapsed < Duration::from_secs(59) {
                bail!("{method_label} ended after {elapsed:?}, expected a minute or more");
            }
        }
    }

    async fn measure_with_larger_inputs(&mut self) -> Result<()> {
        let root_id = self.channel_id.clone();
        let mut leaf_id = root_id.clone();
        for _ in 0..MAX_CHANNEL_DEPTH {
            let request = json!({"channel": leaf_id, "id": "part", "goal": "Launch a part"});
            self.client
                .call_rpc("AddConcept", request, json!({}))
                .await?;
            leaf_id = spawn_channel(&self.client, &leaf_id, "part").await?;
        }
        let reply = &"All is well here".repeat(4096);
        let post_operations = [&root_id, &leaf_id].map(|channel_id| Operation::Post { channel_id });
        let turn_operations = [false, true].map(|has_id| Operation::Turn { has_id });
        for (load_name, [baseline_operation, loaded_operation]) in [
            ("replies of 64 KiB", [SHORT_RUN, Operation::Run { reply }]),
            ("8 channels deep", post_operations),
            ("with ids to remember", turn_operations),
        ] {
            if self.context.is_selected(load_name) {
                let clients = [self.client.clone()];
                let idle_sample = self.measure_operation(baseline_operation, &clients).await?;
                let loaded_sample = self.measure_operation(loaded_operation, &clients).await?;
                self.add_row(baseline_operation, load_name, [idle_sample, loaded_sample]);
            }
        }
        Ok(())
    }

    /// Measures updates that are spread over two replicas. The reported CPU time covers only the
    /// first replica.
    async fn measure_with_two_replicas(&mut self) -> Result<()> {
        let load_name = "half of them on a second replica";
        if !self.context.is_selected(load_name) {
            return Ok(());
        }
        if let Storage::Sqlite(_) = self.deployment.storage {
            let mut row = vec![
                self.store.to_string(),
                "needs a shared database".into(),
                load_name.into(),
            ];
            row.resize(9, String::new());
            self.table.add_row(row);
            return Ok(());
        }
        let replica = self.deployment.get_gateway().start_replica().await?;
        let clients = [self.client.clone(), Client::new(&replica)];
        self.compare_single_and_multiple_clients(Operation::Update, load_name, &clients)
            .await
    }

    async fn measure_with_many_namespaces(&mut self) -> Result<()> {
        let namespace_count = self.context.scale_size(1000);
        let load_name = format!(
            "spread over {} namespaces",
            format_count(namespace_count as f64)
        );
        if !self.context.is_selected(&load_name) {
            return Ok(());
        }
        let clients: Vec<_> = (0..namespace_count)
            .map(|index| self.client.with_namespace(&format!("team-{index}")))
            .collect();
        stream::iter(&clients)
            .map(register_bots)
            .buffer_unordered(CONCURRENCY)
            .try_collect::<()>()
            .await?;
        let check_operation = Operation::Check {
            sender: "chief",
            target: "dev",
            verdict: "VERDICT_ALLOW",
        };
        for operation in [check_operation, Operation::Update] {
            self.compare_single_and_multiple_clients(operation, &load_name, &clients)
                .await?;
        }
        Ok(())
    }

    /// Measures `CheckSend` during repeated tidies. Each tidy is a dry run, so that every tidy does
    /// the same work.
    async fn measure_with_tidies(&mut self) -> Result<()> {
        let bot_count = self.context.scale_size(10 * FullTree::DEFAULT.bot_count);
        let load_name = format!("tidy after tidy of {} bots", format_count(bot_count as f64));
        if !self.context.is_selected(&load_name) {
            return Ok(());
        }
        self.client = self.client.with_namespace("company");
        Organization::seed_bots(
            self.client
                .token
                .attach_to(self.deployment.create_channel()),
            bot_count,
        )
        .await?;
        let load = async {
            loop {
                let request = json!({"dryRun": true});
                let expected = json!({"reorg": {"actions": [{"botId": ANY}]}});
                self.client.call_rpc("Tidy", request, expected).await?;
            }
        };
        let root_id = &FullTree::get_bot_id(0);
        let check_operation = Operation::Check {
            sender: root_id,
            target: root_id,
            verdict: "VERDICT_DENY",
        };
        let samples = self.measure_idle_and_loaded(check_operation, load).await?;
        self.add_row(check_operation, &load_name, samples);
        Ok(())
    }

    async fn compare_single_and_multiple_clients(
        &mut self,
        operation: Operation<'_>,
        load_name: &str,
        clients: &[Client],
    ) -> Result<()> {
        let idle_sample = self.measure_operation(operation, &clients[..1]).await?;
        let loaded_sample = self.measure_operation(operation, clients).await?;
        self.add_row(operation, load_name, [idle_sample, loaded_sample]);
        Ok(())
    }

    async fn measure_idle_and_loaded(
        &self,
        operation: Operation<'_>,
        load: impl Future<Output = Result<Infallible>>,
    ) -> Result<[Sample; 2]> {
        let clients = [self.client.clone()];
        let idle_sample = self.measure_operation(operation, &clients).await?;
        let loaded_measurement = async {
            // Waits for the background load to reach its steady state.
            tokio::time::sleep(self.context.duration / 2).await;
            self.measure_operation(operation, &clients).await
        };
        tokio::select! {
            result = loaded_measurement => Ok([idle_sample, result?]),
            Err(error) = load => Err(error),
        }
    }

    /// Measures `operation`, using `clients` in round-robin order.
    async fn measure_operation(
        &self,
        operation: Operation<'_>,
        clients: &[Client],
    ) -> Result<Sample> {
        let send_operation = async |_| {
            let sequence_number = self
                .next_sequence_number
                .replace(self.next_sequence_number.get() + 1);
            operation
                .send_requests(&clients[sequence_number % clients.len()], sequence_number)
                .await?;
            Ok(1)
        };
        Samples::measure_rounds(
            self.context,
            self.deployment.get_gateway(),
            CONCURRENCY,
            send_operation,
        )
        .await
    }

    fn add_row(
        &mut self,
        operation: Operation,
        load_name: &str,
        [idle_sample, loaded_sample]: [Sample; 2],
    ) {
        let mut row = vec![
            self.store.to_string(),
            operation.get_label().into(),
            load_name.into(),
            format_count(idle_sample.rate),
            format_share(loaded_sample.rate, idle_sample.rate),
        ];
        row.extend(
            [
                idle_sample.cpu_time,
                loaded_sample.cpu_time,
                idle_sample.p99,
                loaded_sample.p99,
            ]
            .map(format_duration),
        );
        self.table.add_row(row);
    }
}

async fn register_bots(client: &Client) -> Result<()> {
    for request in [
        json!({"id": "chief", "name": "Chief", "main": true}),
        json!({"id": "dev", "name": "Developer"}),
    ] {
        client.call_rpc("RegisterBot", request, json!({})).await?;
    }
    Ok(())
}

async fn open_root_channel(client: &Client) -> Result<String> {
    let spec = json!({"maxDepth": MAX_CHANNEL_DEPTH, "statusCadence": "86400s"});
    open_channel(client, json!({"goal": "Launch it", "spec": spec})).await
}

/// Saves the workflows `busy` and `idle`. Returns the id of a run of `idle` that is reserved for a
/// host that never polls.
async fn seed_workflows(client: &Client) -> Result<String> {
    let idle_workflow = json!({"id": "idle", "nodes": [{"id": "write", "prompt": "Write it."}]});
    for workflow in [build_two_step_workflow("busy"), idle_workflow] {
        let request = json!({"workflow": workflow});
        client.call_rpc("SaveWorkflow", request, json!({})).await?;
    }
    let request = json!({"workflow": "idle", "hostId": "nobody", "task": {"title": "Wait"}});
    let expected = json!({"run": {"id": ANY}});
    get_string(&client.call_rpc("StartRun", request, expected).await?["run"]["id"])
}
