//! `CheckSend` over JSON, compared with gRPC on the same server.

use std::cell::Cell;

use anyhow::{Result, ensure};
use bytes::{Bytes, BytesMut};
use copse_proto::v1::Verdict;
use copse_tests::{Server, Token};
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Mutex,
};

use super::check::{CONCURRENCY, CheckLoad, start_seeded_server};
use crate::{
    context::BenchContext,
    fixtures::full_tree::{CHECK_COUNT, FullTree},
    h2_client::H2Client,
    measure::Samples,
    report::table::{Table, format_duration, format_share},
};

const METHOD: &str = "copse.v1.PolicyService/CheckSend";
const PROTOCOLS: [&str; 3] = ["gRPC", "JSON on HTTP/2", "JSON on HTTP/1.1"];

pub async fn compare_with_grpc(context: &BenchContext) -> Result<Table> {
    let tree = FullTree::DEFAULT;
    let headings = ["", "as", "checks /s", "CPU per check", "p50", "p99"];
    let mut table = Table::new("The send check as JSON, on 4,681 bots", &headings);
    for &store in &context.stores {
        let deployment = start_seeded_server(context, store, tree).await?;
        let server = deployment.get_gateway();
        let grpc_load = CheckLoad::new(server, tree);
        let json_load = JsonLoad::new(server, tree);
        let mut results: [[Samples; 3]; 2] = Default::default();
        for _ in 0..context.round_count {
            for (concurrency, [grpc_samples, http2_samples, http1_samples]) in
                [CONCURRENCY, 1].into_iter().zip(&mut results)
            {
                grpc_load
                    .measure_unary(context, concurrency, grpc_samples)
                    .await?;
                json_load
                    .measure_http2(context, concurrency, http2_samples)
                    .await?;
                json_load
                    .measure_http1(context, concurrency, http1_samples)
                    .await?;
            }
        }
        let [concurrent_samples, sequential_samples] =
            results.map(|samples| samples.each_ref().map(Samples::get_medians));
        for (protocol, json_sample) in PROTOCOLS.iter().zip(&concurrent_samples).skip(1) {
            let target = context
                .targets
                .define_target(store, format!("check: {protocol}, to gRPC"));
            target.check_min_ratio(0.5, json_sample.rate / concurrent_samples[0].rate);
        }
        for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
            table.add_row([
                store.to_string(),
                protocol.into(),
                format_share(concurrent_samples[index].rate, concurrent_samples[0].rate),
                format_duration(concurrent_samples[index].cpu_time),
                format_duration(sequential_samples[index].p50),
                format_duration(sequential_samples[index].p99),
            ]);
        }
    }
    Ok(table)
}

struct JsonLoad<'a> {
    server: &'a Server,
    checks: Vec<(Bytes, Verdict)>,
    next_index: Cell<usize>,
}

impl<'a> JsonLoad<'a> {
    fn new(server: &'a Server, tree: FullTree) -> Self {
        let checks = tree
            .generate_checks(CHECK_COUNT)
            .into_iter()
            .map(|(check, verdict)| {
                let body = json!({"sender": check.sender, "target": check.target});
                (body.to_string().into(), verdict)
            });
        Self {
            server,
            checks: checks.collect(),
            next_index: Cell::new(0),
        }
    }

    fn next_check(&self) -> &(Bytes, Verdict) {
        &self.checks[self.next_index.replace(self.next_index.get() + 1) % CHECK_COUNT]
    }

    /// Measures JSON over HTTP/2. All workers share one connection.
    async fn measure_http2(
        &self,
        context: &BenchContext,
        concurrency: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let client = H2Client::connect(self.server, METHOD).await?;
        let send_check = async |_| {
            let (body, verdict) = self.next_check();
            verify_verdict(&client.post_json(body.clone()).await?, *verdict)
        };
        samples
            .measure_round(self.server, context.duration, concurrency, send_check)
            .await
    }

    /// Measures JSON over HTTP/1.1. Each worker has a separate keep-alive connection.
    async fn measure_http1(
        &self,
        context: &BenchContext,
        concurrency: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let address = self.server.address;
        let sockets = try_join_all((0..concurrency).map(|_| TcpStream::connect(address))).await?;
        let sockets: Vec<_> = sockets.into_iter().map(Mutex::new).collect();
        let head = format!(
            "POST /{METHOD} HTTP/1.1\r\nhost: {address}\r\nauthorization: {}\r\n\
             content-type: application/json\r\ncontent-length: ",
            Token::new_host().as_header_value()
        );
        let send_check = async |worker_index: usize| {
            let (body, verdict) = self.next_check();
            let length = format!("{}\r\n\r\n", body.len());
            let mut socket = sockets[worker_index].lock().await;
            let request = [head.as_bytes(), length.as_bytes(), body].concat();
            socket.write_all(&request).await?;
            // The body is one line of JSON.
            let mut response = BytesMut::with_capacity(1024);
            while !response.ends_with(b"}\n") {
                ensure!(socket.read_buf(&mut response).await? > 0, "{response:?}");
            }
            verify_verdict(&response, *verdict)
        };
        samples
            .measure_round(self.server, context.duration, concurrency, send_check)
            .await
    }
}

/// Searches `response` for the name of `expected`, because JSON parsing would make the client the
/// bottleneck. Returns the number of checks.
fn verify_verdict(response: &[u8], expected: Verdict) -> Result<usize> {
    let response = str::from_utf8(response)?;
    ensure!(
        response.contains(expected.as_str_name()),
        "expected {expected:?}, received {response}"
    );
    Ok(1)
}
