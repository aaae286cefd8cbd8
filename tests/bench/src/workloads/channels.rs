//! Spawns, rollups and heartbeats, in an empty namespace and in one with many open channels.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use copse_proto::v1::{channel_service_client::ChannelServiceClient, *};
use copse_tests::{AuthorizedChannel, Deployment, Token};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    context::BenchContext,
    measure::{Sample, Samples, get_median},
    process_stats::read_peak_memory,
    report::table::{Table, format_count, format_duration, format_megabytes},
};

const CONCURRENCY: usize = 64;
/// The number of child channels under the root of each background channel tree.
const CHILD_COUNT: usize = 15;
/// The status cadence, long enough that no agent times out during a measurement.
const STATUS_CADENCE: Duration = Duration::from_hours(1);

pub async fn measure_channels(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new(
        "Channels",
        &[
            "",
            "open channels",
            "spawn",
            "rollup",
            "heartbeat",
            "heartbeats/s",
            "memory",
        ],
    );
    for &store in &context.stores {
        context.cpus.use_both_cpus()?;
        let deployment = store.start_server().await?;
        let client = ChannelClient(ChannelServiceClient::new(
            deployment.create_channel_as(&Token::new_owner()),
        ));
        for tree_count in [0, context.scale_size(50_000 / (CHILD_COUNT + 1))] {
            client.seed_trees(tree_count).await?;
            let [spawn_latency, rollup_latency] =
                client.measure_spawns_and_rollups(context).await?;
            let sequential_sample = client.measure_heartbeats(context, &deployment, 1).await?;
            let concurrent_sample = client
                .measure_heartbeats(context, &deployment, CONCURRENCY)
                .await?;
            if tree_count > 0 {
                for (name, latency) in [("spawn", spawn_latency), ("rollup", rollup_latency)] {
                    let target = context
                        .targets
                        .define_target(store, format!("channels: {name}"));
                    target.check_max_duration(Duration::from_millis(2), latency);
                }
            }
            table.add_row([
                store.to_string(),
                format_count((tree_count * (CHILD_COUNT + 1)) as f64),
                format_duration(spawn_latency),
                format_duration(rollup_latency),
                format_duration(sequential_sample.p50),
                format_count(concurrent_sample.rate),
                format_megabytes(read_peak_memory(deployment.get_gateway())?),
            ]);
        }
    }
    Ok(table)
}

struct ChannelClient(ChannelServiceClient<AuthorizedChannel>);

impl ChannelClient {
    async fn seed_trees(&self, tree_count: usize) -> Result<()> {
        let create_tree = async |_| {
            let root_id = self.open_channel().await?;
            for child_index in 0..CHILD_COUNT {
                let concept = self
                    .add_concept(&root_id, &format!("agent {child_index}"))
                    .await?;
                self.spawn_channel(concept).await?;
            }
            Ok(())
        };
        stream::iter(0..tree_count)
            .map(create_tree)
            .buffer_unordered(CONCURRENCY)
            .try_collect()
            .await
    }

    /// Returns the median latencies of a spawn and a rollup. Repeatedly spawns a chain of three
    /// channels, and finishes it from the leaf.
    async fn measure_spawns_and_rollups(&self, context: &BenchContext) -> Result<[Duration; 2]> {
        let (mut spawn_latencies, mut rollup_latencies) = (Vec::new(), Vec::new());
        let deadline = Instant::now() + context.get_total_duration();
        while spawn_latencies.is_empty() || Instant::now() < deadline {
            let mut chain = vec![self.open_channel().await?];
            for depth in 0..3 {
                let concept = self.add_concept(&chain[depth], "worker").await?;
                let start_time = Instant::now();
                chain.push(self.spawn_channel(concept).await?);
                spawn_latencies.push(start_time.elapsed());
            }
            // A root concept can finish only after its child has rolled up, so each
            // `finish_root_concept` call verifies the previous rollup.
            for channel in chain[1..].iter().rev() {
                let start_time = Instant::now();
                self.finish_root_concept(channel).await?;
                rollup_latencies.push(start_time.elapsed());
            }
            self.finish_root_concept(&chain[0]).await?;
        }
        Ok([spawn_latencies, rollup_latencies].map(get_median))
    }

    async fn measure_heartbeats(
        &self,
        context: &BenchContext,
        deployment: &Deployment,
        concurrency: usize,
    ) -> Result<Sample> {
        let channel_stream = stream::iter(0..concurrency).then(|_| self.open_channel());
        let channels: Vec<_> = channel_stream.try_collect().await?;
        let send_heartbeat = async |worker_index: usize| {
            let (channel, usage) = (channels[worker_index].clone(), None);
            let response = self
                .0
                .clone()
                .heartbeat(HeartbeatRequest { channel, usage })
                .await?;
            ensure!(response.get_ref().open_concepts == 1, "{response:?}");
            Ok(1)
        };
        let sample = Samples::measure_rounds(
            context,
            deployment.get_gateway(),
            concurrency,
            send_heartbeat,
        )
        .await?;
        for channel in &channels {
            self.finish_root_concept(channel).await?;
        }
        Ok(sample)
    }

    async fn open_channel(&self) -> Result<String> {
        let request = OpenChannelRequest {
            goal: "Write the release notes".into(),
            spec: Some(ChannelSpec {
                status_cadence: Some(STATUS_CADENCE.try_into()?),
                ..Default::default()
            }),
            ..Default::default()
        };
        let response = self.0.clone().open_channel(request).await?.into_inner();
        Ok(response.channel.context("the response has no channel")?.id)
    }

    async fn add_concept(&self, channel: &str, owner: &str) -> Result<Concept> {
        let request = AddConceptRequest {
            channel: channel.into(),
            id: String::new(),
            goal: "Summarize one area's changes".into(),
            owner: owner.into(),
        };
        let response = self.0.clone().add_concept(request).await?.into_inner();
        response.concept.context("the response has no concept")
    }

    async fn spawn_channel(&self, concept: Concept) -> Result<String> {
        let request = SpawnChannelRequest {
            channel: concept.channel,
            concept: concept.id.clone(),
            orchestrator: concept.owner,
            spec: None,
        };
        let response = self.0.clone().spawn_channel(request).await?.into_inner();
        let child = response.channel.context("the response has no channel")?;
        ensure!(
            child
                .parent
                .is_some_and(|parent| parent.concept == concept.id)
        );
        Ok(child.id)
    }

    async fn finish_root_concept(&self, channel: &str) -> Result<()> {
        let request = FinishConceptRequest {
            channel: channel.into(),
            concept: "root".into(),
            status: ConceptStatus::Done.into(),
            result: "Three fixes and one feature".into(),
            ..Default::default()
        };
        let response = self.0.clone().finish_concept(request).await?.into_inner();
        ensure!(
            response
                .concept
                .is_some_and(|concept| concept.status() == ConceptStatus::Done)
        );
        Ok(())
    }
}
