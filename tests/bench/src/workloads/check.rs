//! `CheckSend` over one connection, with the server and the load generator on separate CPUs.

use std::{
    cell::Cell,
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use copse_proto::v1::{
    CheckSendResponse, UpdateBotRequest, Verdict, tree_service_client::TreeServiceClient,
};
use copse_tests::{Collector, Deployment, OtlpProtocol, Server, Token};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Mutex, time::sleep_until};

use crate::{
    context::BenchContext,
    fixtures::full_tree::{CHECK_COUNT, FullTree},
    h2_client::{H2Client, encode_frames},
    measure::{Sample, Samples},
    noop_server,
    peers::Cerbos,
    process_stats::read_peak_memory,
    report::table::{Table, format_count, format_duration, format_megabytes, format_share},
    store::Store,
};

const CHART_TITLE: &str = "Send checks each second";
pub const CONCURRENCY: usize = 64;
/// The number of checks per write on a stream. `BURSTS_IN_FLIGHT` such writes are outstanding.
const BURST_SIZE: usize = 512;
const BURSTS_IN_FLIGHT: usize = 4;
const WRITE_INTERVAL: Duration = Duration::from_millis(10);

pub async fn compare_with_peers(context: &BenchContext) -> Result<Table> {
    let tree = FullTree::DEFAULT;
    let noop_server = context
        .cpus
        .start_pinned(noop_server::spawn_server())
        .await?;
    let mut deployments = Vec::new();
    for &store in &context.stores {
        deployments.push((
            store.to_string(),
            start_seeded_server(context, store, tree).await?,
        ));
    }
    let collectors = [
        Collector::start(OtlpProtocol::Http).await?,
        Collector::start(OtlpProtocol::Http).await?,
    ];
    collectors[1].set_stalled(true);
    let names = ["SQLite, with tracing", "the same, with a hanging collector"];
    for (name, collector) in names.into_iter().zip(&collectors) {
        deployments.push((
            name.into(),
            start_traced_server(context, collector, tree).await?,
        ));
    }
    let mut loads = vec![(
        "an empty handler",
        CheckLoad::for_noop_server(&noop_server, tree),
    )];
    for (name, deployment) in &deployments {
        loads.push((name, CheckLoad::new(deployment.get_gateway(), tree)));
    }
    let cerbos = if context.with_peers {
        Some(Cerbos::start_server(context, tree).await?)
    } else {
        None
    };

    let mut results: Vec<[Samples; 3]> = loads.iter().map(|_| Default::default()).collect();
    let mut cerbos_samples = <[Samples; 2]>::default();
    for _ in 0..context.round_count {
        for ((_, load), [concurrent_samples, sequential_samples, streaming_samples]) in
            loads.iter().zip(&mut results)
        {
            load.measure_unary(context, CONCURRENCY, concurrent_samples)
                .await?;
            load.measure_unary(context, 1, sequential_samples).await?;
            load.measure_streaming(context, streaming_samples).await?;
        }
        if let Some(cerbos) = &cerbos {
            cerbos
                .measure_round(context, CONCURRENCY, &mut cerbos_samples[0])
                .await?;
            cerbos
                .measure_round(context, 1, &mut cerbos_samples[1])
                .await?;
        }
    }
    let get_medians = |[concurrent, sequential, streaming]: &[Samples; 3]| CheckResults {
        concurrent: concurrent.get_medians(),
        sequential: sequential.get_medians(),
        streaming_rate: Some(streaming.get_medians().rate),
    };
    let results: Vec<_> = results.iter().map(get_medians).collect();
    let cerbos_results = cerbos.map(|_| CheckResults {
        concurrent: cerbos_samples[0].get_medians(),
        sequential: cerbos_samples[1].get_medians(),
        streaming_rate: None,
    });

    let baseline = &results[0];
    let mut table = Table::new("The send check, on 4,681 bots", &CheckResults::HEADINGS);
    let names = loads.iter().map(|&(name, _)| name);
    let peer = cerbos_results.iter().map(|cerbos| (Cerbos::NAME, cerbos));
    for (name, result) in names.zip(&results).chain(peer) {
        table.add_row(result.format_row(name, baseline));
    }
    for (&store, result) in context.stores.iter().zip(&results[1..]) {
        result.check_targets(context, store, baseline, cerbos_results.as_ref());
        context
            .chart
            .add_copse_bar(CHART_TITLE, store, result.concurrent.rate);
    }
    if let Some(cerbos) = cerbos_results {
        context
            .chart
            .add_other_bar(CHART_TITLE, Cerbos::NAME, cerbos.concurrent.rate);
    }
    context
        .chart
        .add_other_bar(CHART_TITLE, "An empty handler", baseline.concurrent.rate);
    Ok(table)
}

/// One server's medians for concurrent calls, sequential calls and a stream.
struct CheckResults {
    concurrent: Sample,
    sequential: Sample,
    streaming_rate: Option<f64>,
}

impl CheckResults {
    const HEADINGS: [&str; 7] = [
        "",
        "unary /s",
        "CPU per check",
        "p50",
        "p99",
        "stream /s",
        "memory",
    ];

    fn format_row(&self, name: &str, baseline: &Self) -> [String; 7] {
        let stream_rates = self.streaming_rate.zip(baseline.streaming_rate);
        [
            name.into(),
            format_share(self.concurrent.rate, baseline.concurrent.rate),
            format_duration(self.concurrent.cpu_time),
            format_duration(self.sequential.p50),
            format_duration(self.sequential.p99),
            stream_rates.map_or("none".into(), |(rate, baseline_rate)| {
                format_share(rate, baseline_rate)
            }),
            format_megabytes(self.sequential.peak_memory),
        ]
    }

    fn check_targets(
        &self,
        context: &BenchContext,
        store: Store,
        baseline: &Self,
        cerbos: Option<&Self>,
    ) {
        let define_target = |name: &str| {
            context
                .targets
                .define_target(store, format!("check: {name}"))
        };
        let (min_cerbos_ratio, min_stream_ratio) = match store {
            Store::Sqlite => (10.0, 0.4),
            Store::Postgres => (7.0, 0.2),
        };
        if let Some(cerbos) = cerbos {
            define_target("rate, to Cerbos's").check_min_ratio(
                min_cerbos_ratio,
                self.concurrent.rate / cerbos.concurrent.rate,
            );
        }
        if let Some((rate, baseline_rate)) = self.streaming_rate.zip(baseline.streaming_rate) {
            define_target("stream, to the empty handler's")
                .check_min_ratio(min_stream_ratio, rate / baseline_rate);
        }
        let get_p50_ratio =
            |other: &Self| self.sequential.p50.div_duration_f64(other.sequential.p50);
        match (store, cerbos) {
            (Store::Sqlite, _) => {
                let p99_ratio = self
                    .sequential
                    .p99
                    .div_duration_f64(baseline.sequential.p99);
                let rate_ratio = self.concurrent.rate / baseline.concurrent.rate;
                define_target("rate, to the empty handler's").check_min_ratio(0.7, rate_ratio);
                define_target("p50, to the empty handler's")
                    .check_max_ratio(1.3, get_p50_ratio(baseline));
                define_target("p99, to the empty handler's").check_max_ratio(1.3, p99_ratio);
                define_target("memory").check_max_memory(40, self.sequential.peak_memory);
            }
            (Store::Postgres, Some(cerbos)) => {
                define_target("p50, to Cerbos's").check_max_ratio(1.0, get_p50_ratio(cerbos))
            }
            (Store::Postgres, None) => {}
        }
    }
}

pub async fn measure_under_load(context: &BenchContext) -> Result<Table> {
    let large_tree = FullTree {
        bot_count: context.scale_size(100_000).max(2),
    };
    let large_heading = format!("{} bots", format_count(large_tree.bot_count as f64));
    let mut table = Table::new(
        "Unary checks each second, under load",
        &[
            "",
            "4,681 bots",
            "with 100 writes/s",
            &large_heading,
            "its memory",
        ],
    );
    for &store in &context.stores {
        let small_deployment = start_seeded_server(context, store, FullTree::DEFAULT).await?;
        let large_deployment = start_seeded_server(context, store, large_tree).await?;
        let small_load = CheckLoad::new(small_deployment.get_gateway(), FullTree::DEFAULT);
        let large_load = CheckLoad::new(large_deployment.get_gateway(), large_tree);
        let [mut idle_samples, mut write_samples, mut large_samples]: [Samples; 3] =
            Default::default();
        for _ in 0..context.round_count {
            small_load
                .measure_unary(context, CONCURRENCY, &mut idle_samples)
                .await?;
            tokio::select! {
                result = small_load.measure_unary(context, CONCURRENCY, &mut write_samples) => result?,
                Err(error) = write_continuously(&small_deployment) => return Err(error),
            }
            large_load
                .measure_unary(context, CONCURRENCY, &mut large_samples)
                .await?;
        }
        let baseline_rate = idle_samples.get_medians().rate;
        for (name, loaded_samples) in [
            ("during writes", &write_samples),
            ("on a large tree", &large_samples),
        ] {
            let target = context
                .targets
                .define_target(store, format!("check: rate {name}"));
            target.check_min_ratio(0.8, loaded_samples.get_medians().rate / baseline_rate);
        }
        table.add_row([
            store.to_string(),
            format_count(baseline_rate),
            format_share(write_samples.get_medians().rate, baseline_rate),
            format_share(large_samples.get_medians().rate, baseline_rate),
            format_megabytes(read_peak_memory(large_deployment.get_gateway())?),
        ]);
    }
    Ok(table)
}

pub async fn start_seeded_server(
    context: &BenchContext,
    store: Store,
    tree: FullTree,
) -> Result<Deployment> {
    let deployment = context.cpus.start_pinned(store.start_server()).await?;
    tree.seed_bots(deployment.create_channel_as(&Token::new_owner()))
        .await?;
    Ok(deployment)
}

async fn start_traced_server(
    context: &BenchContext,
    collector: &Collector,
    tree: FullTree,
) -> Result<Deployment> {
    let start_future = Store::Sqlite.start_server_with(|spec| collector.configure_export(spec));
    let deployment = context.cpus.start_pinned(start_future).await?;
    tree.seed_bots(deployment.create_channel_as(&Token::new_owner()))
        .await?;
    Ok(deployment)
}

/// Updates a bot every [`WRITE_INTERVAL`], regardless of the latency of each write.
async fn write_continuously(deployment: &Deployment) -> Result<Infallible> {
    let tree_client = TreeServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
    let start_time = Instant::now();
    let send_update = async |write_index: u32| {
        sleep_until((start_time + WRITE_INTERVAL * write_index).into()).await;
        let update_request = UpdateBotRequest {
            bot: FullTree::get_bot_id(write_index as usize % FullTree::DEFAULT.bot_count),
            label: Some(fastrand::u64(..).to_string()),
            ..Default::default()
        };
        tree_client
            .clone()
            .update_bot(update_request)
            .await
            .map(drop)
    };
    let writes = stream::iter(0..).map(send_update).buffer_unordered(16);
    writes.try_collect::<()>().await?;
    unreachable!("the stream of writes is infinite")
}

/// Encoded checks for one server, with their expected verdicts.
pub struct CheckLoad<'a> {
    server: &'a Server,
    verdicts: Vec<Verdict>,
    unary_requests: Vec<Bytes>,
    bursts: Vec<Bytes>,
}

impl<'a> CheckLoad<'a> {
    pub fn new(server: &'a Server, tree: FullTree) -> Self {
        let (requests, verdicts): (Vec<_>, _) =
            tree.generate_checks(CHECK_COUNT).into_iter().unzip();
        Self {
            server,
            verdicts,
            unary_requests: requests.chunks(1).map(encode_frames).collect(),
            bursts: requests.chunks(BURST_SIZE).map(encode_frames).collect(),
        }
    }

    /// Creates a `CheckLoad` whose expected `verdicts` are all `Verdict::Allow`.
    fn for_noop_server(server: &'a Server, tree: FullTree) -> Self {
        Self {
            verdicts: vec![Verdict::Allow; CHECK_COUNT],
            ..Self::new(server, tree)
        }
    }

    fn verify_verdict(&self, index: usize, response: &CheckSendResponse) -> Result<()> {
        let expected = self.verdicts[index % CHECK_COUNT];
        ensure!(
            response.verdict() == expected,
            "check {index}: expected {expected:?}, received {response:?}"
        );
        Ok(())
    }

    pub async fn measure_unary(
        &self,
        context: &BenchContext,
        concurrency: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let client = H2Client::connect(self.server, "copse.v1.PolicyService/CheckSend").await?;
        let next_index = Cell::new(0);
        let send_check = async |_| {
            let index = next_index.replace(next_index.get() + 1);
            let response = client
                .call_unary(self.unary_requests[index % CHECK_COUNT].clone())
                .await?;
            self.verify_verdict(index, &response).map(|()| 1)
        };
        samples
            .measure_round(self.server, context.duration, concurrency, send_check)
            .await
    }

    async fn measure_streaming(&self, context: &BenchContext, samples: &mut Samples) -> Result<()> {
        let client =
            H2Client::connect(self.server, "copse.v1.PolicyService/StreamCheckSend").await?;
        let first_bursts = self.bursts[..BURSTS_IN_FLIGHT].concat().into();
        let state = Mutex::new((client.open_stream(first_bursts).await?, 0));
        let exchange_burst = async |_| {
            let (call, burst_index) = &mut *state.lock().await;
            for index in *burst_index * BURST_SIZE..(*burst_index + 1) * BURST_SIZE {
                self.verify_verdict(index, &call.read_message().await?)?;
            }
            call.send_frames(
                self.bursts[(*burst_index + BURSTS_IN_FLIGHT) % self.bursts.len()].clone(),
            )?;
            *burst_index += 1;
            Ok(BURST_SIZE)
        };
        samples
            .measure_round(self.server, context.duration, 1, exchange_burst)
            .await
    }
}
