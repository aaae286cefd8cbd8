//! Cerbos, measured on the same send checks as Copse.

use std::{cell::Cell, collections::HashMap};

use anyhow::{Result, ensure};
use bytes::Bytes;
use copse_proto::v1::Verdict;
use copse_tests::{ProcessSpec, Server, find_free_addresses};
use prost::Message;

use super::get_installed_path;
use crate::{
    context::BenchContext,
    fixtures::full_tree::{CHECK_COUNT, FullTree},
    h2_client::{H2Client, encode_frames},
    measure::Samples,
};

const ACTION: &str = "send";
const EFFECT_ALLOW: i32 = 1;
const EFFECT_DENY: i32 = 2;

pub struct Cerbos {
    server: Server,
    checks: Vec<(Bytes, i32)>,
}

impl Cerbos {
    pub const NAME: &str = "Cerbos";

    pub async fn start_server(context: &BenchContext, tree: FullTree) -> Result<Self> {
        let [grpc_address, http_address] = find_free_addresses();
        let program = get_installed_path("node_modules/@cerbos/cerbos-linux-x64/cerbos-linux-x64")?;
        let settings = [
            format!("server.grpcListenAddr={grpc_address}"),
            format!("server.httpListenAddr={http_address}"),
            format!(
                "storage.disk.directory={}",
                get_installed_path("cerbos")?.display()
            ),
            "storage.driver=disk".into(),
            "telemetry.disabled=true".into(),
        ];
        let spec = ProcessSpec::from_program(program)
            // At its default log level, Cerbos logs every call.
            .args(["server", "--log-level=error"])
            .args(settings.map(|setting| format!("--set={setting}")))
            .env("GOGC", "400");
        let start_future = Server::start_preconfigured(spec, grpc_address);
        let server = context.cpus.start_pinned(start_future).await?;

        let parents: HashMap<_, _> = (1..tree.bot_count)
            .map(|index| {
                (
                    FullTree::get_bot_id(index),
                    FullTree::get_bot_id(FullTree::get_parent_index(index)),
                )
            })
            .collect();
        let checks = tree
            .generate_checks(CHECK_COUNT)
            .into_iter()
            .map(|(check, verdict)| {
                let request = CheckResourcesRequest::new(check.sender, check.target, &parents);
                match verdict {
                    Verdict::Allow => (encode_frames([&request]), EFFECT_ALLOW),
                    _ => (encode_frames([&request]), EFFECT_DENY),
                }
            });
        let checks = checks.collect();
        Ok(Self { server, checks })
    }

    pub async fn measure_round(
        &self,
        context: &BenchContext,
        concurrency: usize,
        samples: &mut Samples,
    ) -> Result<()> {
        let method = "cerbos.svc.v1.CerbosService/CheckResources";
        let client = H2Client::connect_to_peer(&self.server, method).await?;
        let next_index = Cell::new(0);
        let send_check = async |_| {
            let (request, effect) =
                &self.checks[next_index.replace(next_index.get() + 1) % CHECK_COUNT];
            let response: CheckResourcesResponse = client.call_unary(request.clone()).await?;
            let actual = response
                .results
                .first()
                .and_then(|result| result.effects.get(ACTION));
            ensure!(
                actual == Some(effect),
                "expected effect {effect} from Cerbos, received {response:?}"
            );
            Ok(1)
        };
        samples
            .measure_round(&self.server, context.duration, concurrency, send_check)
            .await
    }
}

// The subset of Cerbos's message fields that the benchmark uses.

#[derive(Message)]
struct CheckResourcesRequest {
    #[prost(message, required, tag = 3)]
    principal: Principal,
    #[prost(message, required, tag = 4)]
    entry: ResourceEntry,
}

impl CheckResourcesRequest {
    fn new(sender: String, target: String, parents: &HashMap<String, String>) -> Self {
        let build_attributes = |bot: &String| {
            let text = Some(parents.get(bot).cloned().unwrap_or_default());
            HashMap::from([("parent".into(), Value { text })])
        };
        let principal = Principal {
            attributes: build_attributes(&sender),
            id: sender,
            role: "bot".into(),
        };
        let resource = Resource {
            attributes: build_attributes(&target),
            id: target,
            kind: "bot".into(),
        };
        let action = ACTION.into();
        let entry = ResourceEntry { action, resource };
        Self { principal, entry }
    }
}

#[derive(Message)]
struct Principal {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(string, tag = 3)]
    role: String,
    #[prost(map = "string, message", tag = 4)]
    attributes: HashMap<String, Value>,
}

#[derive(Message)]
struct ResourceEntry {
    #[prost(string, tag = 1)]
    action: String,
    #[prost(message, required, tag = 2)]
    resource: Resource,
}

#[derive(Message)]
struct Resource {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(string, tag = 3)]
    id: String,
    #[prost(map = "string, message", tag = 4)]
    attributes: HashMap<String, Value>,
}

#[derive(Message, PartialEq)]
struct Value {
    #[prost(string, optional, tag = 3)]
    text: Option<String>,
}

#[derive(Message)]
struct CheckResourcesResponse {
    #[prost(message, repeated, tag = 2)]
    results: Vec<ResultEntry>,
}

#[derive(Message)]
struct ResultEntry {
    #[prost(map = "string, int32", tag = 2)]
    effects: HashMap<String, i32>,
}
