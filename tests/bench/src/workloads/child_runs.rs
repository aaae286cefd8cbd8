//! Measures a `for_each` and a delegation tree at two sizes, beside a chain of plain steps.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use copse_proto::v1::{
    host_service_client::HostServiceClient, workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{AuthorizedChannel, Deployment, Token};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use tonic::{Request, metadata::AsciiMetadataValue, transport::Channel};

use crate::{
    context::BenchContext,
    fixtures::{
        chain_workflow::{ChainWorkflow, STEP_COUNT, run_with_host},
        full_tree::FullTree,
    },
    process_stats::read_peak_memory,
    report::table::{Table, format_count, format_duration, format_megabytes, format_share},
    store::Store,
};

const ITEM_COUNT: usize = 10_000;
/// The number of steps in progress, in the chain and in the `for_each`.
const CONCURRENCY: usize = 64;
const LANE_COUNT: usize = 8;
/// The number of concurrent host loops in the delegation tree.
const HOST_CONCURRENCY: usize = 8;

#[derive(Clone, Copy)]
enum Shape {
    Chain,
    ForEach,
    Delegation,
}

struct Measurement {
    step_count: usize,
    elapsed: Duration,
    peak_memory: u64,
}

impl Measurement {
    fn get_rate(&self) -> f64 {
        self.step_count as f64 / self.elapsed.as_secs_f64()
    }
}

pub async fn measure_child_runs(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new(
        "Child runs",
        &["", "size", "time", "steps/s, of the chain's", "memory"],
    );
    context.cpus.use_both_cpus()?;
    for &store in &context.stores {
        let chain = measure_shape(store, Shape::Chain, context.scale_size(ITEM_COUNT)).await?;
        for (shape, name, full_size) in [
            (Shape::ForEach, "for_each", ITEM_COUNT),
            (Shape::Delegation, "delegation", FullTree::DEFAULT.bot_count),
        ] {
            let mut rates = Vec::new();
            for size in [full_size / 10, full_size].map(|size| context.scale_size(size)) {
                let measurement = measure_shape(store, shape, size).await?;
                rates.push(measurement.get_rate());
                table.add_row([
                    format!("{store}, {name}"),
                    format_count(size as f64),
                    format_duration(measurement.elapsed),
                    format_share(measurement.get_rate(), chain.get_rate()),
                    format_megabytes(measurement.peak_memory),
                ]);
            }
            let define_target = |label: &str| {
                context
                    .targets
                    .define_target(store, format!("{name}: {label}"))
            };
            define_target("rate, of the chain's").check_min_ratio(0.5, rates[1] / chain.get_rate());
            define_target("rate at ten times the size").check_min_ratio(0.8, rates[1] / rates[0]);
        }
    }
    Ok(table)
}

/// Executes `shape` with `size` steps, items or bots, on a new server.
async fn measure_shape(store: Store, shape: Shape, size: usize) -> Result<Measurement> {
    let deployment = store.start_server().await?;
    let channel = deployment.create_channel_as(&Token::new_owner());
    if let Shape::Delegation = shape {
        FullTree { bot_count: size }
            .seed_bots(channel.clone())
            .await?;
    }
    let start_time = Instant::now();
    let step_count = match shape {
        Shape::Chain => run_with_host(channel.clone(), run_chains(channel, size)).await?,
        Shape::ForEach => run_with_host(channel.clone(), run_for_each(channel, size)).await?,
        Shape::Delegation => run_delegation(&deployment, size).await?,
    };
    Ok(Measurement {
        step_count,
        elapsed: start_time.elapsed(),
        peak_memory: read_peak_memory(deployment.get_gateway())?,
    })
}

async fn run_chains(channel: AuthorizedChannel, step_count: usize) -> Result<usize> {
    let save_workflow =
        |index| ChainWorkflow::save_new(channel.clone(), format!("lane{index}"), STEP_COUNT);
    let workflows = try_join_all((0..LANE_COUNT).map(save_workflow)).await?;
    let runs = stream::iter(0..step_count.div_ceil(STEP_COUNT))
        .map(|index| workflows[index % LANE_COUNT].run_once());
    let step_counts: Vec<_> = runs.buffer_unordered(CONCURRENCY).try_collect().await?;
    Ok(step_counts.iter().sum())
}

/// Adds one to each of `item_count` numbers, and verifies the results and their order.
async fn run_for_each(channel: AuthorizedChannel, item_count: usize) -> Result<usize> {
    let node = Node {
        id: "add".into(),
        for_each: Some(ForEach {
            input: "brief".into(),
            max_parallel: Some(CONCURRENCY as u32),
        }),
        outputs: vec![NodeOutput {
            name: "number".into(),
            ..Default::default()
        }],
        ..Default::default()
    };
    let workflow = Workflow {
        id: "each".into(),
        nodes: vec![node],
        ..Default::default()
    };
    let mut client = WorkflowServiceClient::new(channel);
    let request = SaveWorkflowRequest {
        workflow: Some(workflow),
        ..Default::default()
    };
    client.save_workflow(request).await?;
    let encode_numbers = |first: usize| {
        let numbers = (first..first + item_count).map(|number| number.to_string());
        serde_json::Value::from(numbers.collect::<Vec<_>>()).to_string()
    };
    let request = StartRunRequest {
        workflow: "each".into(),
        task: Some(build_task(encode_numbers(0))),
        ..Default::default()
    };
    let run = client.start_run(request).await?.into_inner().run;
    let output = wait_for_output(client, run, "number").await?;
    ensure!(output == encode_numbers(1), "wrong results: {output:.200}");
    Ok(item_count)
}

/// Has every bot delegate to all its children, and reply with the size of its subtree. Returns the
/// number of turns.
async fn run_delegation(deployment: &Deployment, bot_count: usize) -> Result<usize> {
    let mut client = WorkflowServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
    let request = DelegateTaskRequest {
        task: Some(build_task("Count the bots.".into())),
        ..Default::default()
    };
    let run = client.delegate_task(request).await?.into_inner().run;
    let host_loops = try_join_all((0..HOST_CONCURRENCY).map(|_| run_turns(deployment, bot_count)));
    let output = tokio::select! {
        result = wait_for_output(client, run, "result") => result?,
        Err(error) = host_loops => return Err(error),
    };
    ensure!(
        output == bot_count.to_string(),
        "expected {bot_count} bots: {output}"
    );
    let parent_count = (1..bot_count)
        .next_back()
        .map_or(0, |index| FullTree::get_parent_index(index) + 1);
    Ok(bot_count + parent_count)
}

async fn run_turns(deployment: &Deployment, bot_count: usize) -> Result<std::convert::Infallible> {
    let channel = deployment.create_channel_as(&Token::new_owner());
    let mut host_client = HostServiceClient::new(channel);
    let step_client = WorkflowServiceClient::new(deployment.create_channel());
    let mut poll_response = PollResponse::default();
    loop {
        let turns = poll_response
            .steps
            .into_iter()
            .map(|step| execute_turn(&step_client, step, bot_count));
        let request = ReportRequest {
            host_id: "bench".into(),
            reports: try_join_all(turns).await?,
            released_run_ids: poll_response
                .releases
                .into_iter()
                .map(|release| release.run_id)
                .collect(),
            poll: Some(PollRequest {
                max_steps: (CONCURRENCY / HOST_CONCURRENCY) as u32,
                ..Default::default()
            }),
        };
        poll_response = host_client
            .report(request)
            .await?
            .into_inner()
            .poll
            .unwrap_or_default();
    }
}

async fn execute_turn(
    client: &WorkflowServiceClient<Channel>,
    step: Step,
    bot_count: usize,
) -> Result<StepReport> {
    let bot_id = step.bot.context("the step has no bot")?.id;
    let index: usize = bot_id.trim_start_matches("bot-").parse()?;
    let child_indexes = FullTree { bot_count }.list_child_indexes(index);
    let text = if step.turn == 1 && !child_indexes.is_empty() {
        let authorization: AsciiMetadataValue = format!("Bearer {}", step.credential).parse()?;
        let delegate_task = async |child_index| {
            let request = DelegateTaskRequest {
                bot: FullTree::get_bot_id(child_index),
                task: Some(build_task("Count the bots.".into())),
                ..Default::default()
            };
            let mut request = Request::new(request);
            request
                .metadata_mut()
                .insert("authorization", authorization.clone());
            client.clone().delegate_task(request).await
        };
        try_join_all(child_indexes.map(delegate_task)).await?;
        "Delegated.".into()
    } else {
        let results = step
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("> ")?.parse::<usize>().ok());
        (1 + results.sum::<usize>()).to_string()
    };
    Ok(StepReport {
        token: step.token,
        report: Some(step_report::Report::Reply(StepReply {
            text,
            ..Default::default()
        })),
        ..Default::default()
    })
}

fn build_task(brief: String) -> Task {
    Task {
        brief,
        ..Default::default()
    }
}

async fn wait_for_output(
    mut client: WorkflowServiceClient<AuthorizedChannel>,
    run: Option<Run>,
    name: &str,
) -> Result<String> {
    let mut run = run.context("no run was started")?;
    while !run.is_finished() {
        let request = WaitRunRequest {
            run: run.id,
            ..Default::default()
        };
        run = client
            .wait_run(request)
            .await?
            .into_inner()
            .run
            .context("no run was found")?;
    }
    let output = run.outputs.remove(name);
    output.with_context(|| format!("the run has no output {name}: {:?}", run.failure))
}
