//! Opens the stores that the last release wrote, and compares every read with that release's
//! recorded response.

use copse_tests::{Binary, Deployment, Storage, Topology, release};
use futures_util::{StreamExt, future::join_all, stream};
use serde_json::Value;

use super::{JsonClient, get_items, live_work};

/// The number of reads in progress at once. Concurrent reads share head queries and system calls.
const CONCURRENT_READ_COUNT: usize = 32;

/// Text fields that are generated for each response and never stored, as (RPC, field name).
const UNSTORED_TEXTS: &[(&str, &str)] = &[
    ("WorkflowService/ListRunEvents", "text"),
    ("PolicyService/CheckSend", "explanation"),
    ("PolicyService/CheckTool", "explanation"),
];

/// Workflow RPCs that need the tree service. Their responses must not depend on any run's state.
const RPCS_THAT_CALL_THE_TREE: &[&str] = &["WorkflowService/ListCards"];

/// Returns the JSON paths of `expected` whose values are missing or different in `actual`. `actual`
/// may have additional fields.
fn find_differences(rpc: &str, path: &str, expected: &Value, actual: &Value) -> Vec<String> {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .filter(|(name, _)| !UNSTORED_TEXTS.contains(&(rpc, name)))
            .flat_map(|(name, field)| {
                find_differences(rpc, &format!("{path}.{name}"), field, &actual[name])
            })
            .collect(),
        (Value::Array(items), Value::Array(actual_items)) if items.len() == actual_items.len() => {
            items
                .iter()
                .enumerate()
                .flat_map(|(index, item)| {
                    find_differences(rpc, &format!("{path}[{index}]"), item, &actual[index])
                })
                .collect()
        }
        // `fail_at_max` is now `optional`, and 0.1.0 stored no value for `false`.
        (Value::Bool(false), Value::Null) if path.ends_with(".loop.failAtMax") => Vec::new(),
        _ if expected == actual => Vec::new(),
        _ => {
            let (expected, actual) = (expected.to_string(), actual.to_string());
            vec![format!("{path} is {actual:.500}, expected {expected:.500}")]
        }
    }
}

async fn assert_same_responses(client: &JsonClient, calls: &[Value]) {
    assert!(!calls.is_empty());
    let compare_response = async |call: &Value| {
        let (headers, request) = (&call["headers"], &call["request"]);
        let rpc = call["rpc"].as_str().unwrap();
        let label = format!("{rpc} {headers} {request}: response");
        match client.send_request(rpc, headers, request).await {
            Ok(actual) => find_differences(rpc, &label, &call["response"], &actual),
            Err(error) => vec![format!("{label} is the error {error}")],
        }
    };
    let comparisons = stream::iter(calls).map(compare_response);
    let differences = comparisons.buffered(CONCURRENT_READ_COUNT).concat().await;
    assert!(
        differences.is_empty(),
        "the responses differ from those of {}:\n{}",
        release::VERSION,
        differences.join("\n")
    );
}

async fn read_store_and_finish_work(storage: Storage) {
    let recording = release::restore_store(&storage).await.unwrap();
    let deployment = Deployment::start(Topology::ThreeProcesses, storage).await;
    let mut deployment = deployment.unwrap();
    let client = JsonClient::new(&deployment);

    assert_same_responses(&client, get_items(&recording["treeCalls"])).await;
    let (calls_with_tree, calls_without_tree): (Vec<_>, Vec<_>) =
        get_items(&recording["workflowCalls"])
            .iter()
            .cloned()
            .partition(|call| {
                RPCS_THAT_CALL_THE_TREE
                    .iter()
                    .any(|rpc| call["rpc"] == *rpc)
            });
    // Stops the tree service. Otherwise loading a namespace would confirm its runs' leases, which
    // changes the runs.
    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    assert_same_responses(&client, &calls_without_tree).await;
    deployment
        .get_server_mut(Binary::Tree)
        .restart()
        .await
        .unwrap();
    assert_same_responses(&client, &calls_with_tree).await;

    let finish_work = async |namespace: &str| {
        live_work::finish_runs(&client, namespace, &recording["heldSteps"]).await;
        live_work::ingest_known_cards(&client, namespace).await;
        live_work::finish_channels(&client, namespace).await;
        live_work::restore_archived_bots(&client, namespace).await;
    };
    join_all(["logged", "checkpointed"].map(finish_work)).await;
}

#[tokio::test]
async fn the_released_sqlite_store_loads_without_data_loss() {
    read_store_and_finish_work(Storage::create_sqlite().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_released_postgres_store_loads_without_data_loss() {
    read_store_and_finish_work(Storage::create_postgres().await).await;
}
