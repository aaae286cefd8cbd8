//! Finishes the work in progress in a released store. `tests/releases/generator` wrote the store.

use std::collections::BTreeSet;

use copse_tests::wait_until;
use serde_json::{Map, Value, json};

use super::{JsonClient, get_items, get_reason};

/// The id of a factory workflow. Its graph differs between releases, so its run may have any
/// outcome.
const FACTORY_WORKFLOW: &str = "delivery";

async fn list_live_runs(client: &JsonClient, namespace: &str) -> Vec<Value> {
    let mut runs = Vec::new();
    // A run moves from queued to running, so listing the statuses in this order misses no run.
    for status in ["RUN_STATUS_QUEUED", "RUN_STATUS_RUNNING"] {
        let request = json!({"status": status, "page_size": 1000});
        let page = client
            .call_rpc(namespace, "WorkflowService/ListRuns", request)
            .await;
        runs.extend_from_slice(get_items(&page["runs"]));
    }
    runs
}

async fn get_run(client: &JsonClient, namespace: &str, id: &Value) -> Value {
    let request = json!({"run": id});
    client
        .call_rpc(namespace, "WorkflowService/GetRun", request)
        .await["run"]
        .take()
}

/// Accepts `step`, and replies with `pass` for each of its outputs.
async fn complete_step(client: &JsonClient, namespace: &str, host_id: &Value, step: &Value) {
    let outputs: Map<_, _> = get_items(&step["outputs"])
        .iter()
        .map(|name| (name.as_str().unwrap().to_owned(), json!("pass")))
        .collect();
    let reports = json!([
        {"token": step["token"], "accepted": {}},
        {"token": step["token"], "reply": {"outputs": outputs}},
    ]);
    let request = json!({"host_id": host_id, "reports": reports});
    let response = client
        .call_rpc(namespace, "HostService/Report", request)
        .await;
    if step["workflowId"] != FACTORY_WORKFLOW {
        let outcome = &response["outcomes"][1];
        assert_eq!(outcome["status"], "REPORT_STATUS_RECORDED", "{outcome}");
    }
}

/// Completes steps until every live run in `namespace` is paused or parked. Returns the completed
/// steps.
async fn complete_ready_steps(client: &JsonClient, namespace: &str) -> Vec<Value> {
    let mut steps = Vec::new();
    let complete_steps = async || {
        for host_id in [json!("host-1"), json!("host-2")] {
            let request = json!({"host_id": host_id, "max_steps": 64, "wait": "0.01s"});
            let poll_response = client
                .call_rpc(namespace, "HostService/Poll", request)
                .await;
            for step in get_items(&poll_response["steps"]) {
                complete_step(client, namespace, &host_id, step).await;
                steps.push(step.clone());
            }
        }
        let runs = list_live_runs(client, namespace).await;
        let is_blocked = |run: &Value| run["paused"] == true || run["parked"] == true;
        runs.iter().all(is_blocked).then_some(())
    };
    wait_until("the runs to end", complete_steps).await.unwrap();
    steps
}

pub async fn finish_runs(client: &JsonClient, namespace: &str, held_steps: &Value) {
    let live_runs = list_live_runs(client, namespace).await;
    let mut finished_nodes = BTreeSet::new();
    for run in &live_runs {
        for node in get_items(&get_run(client, namespace, &run["id"]).await["nodes"]) {
            if node["status"] == "NODE_STATUS_DONE" && run["workflowId"] != FACTORY_WORKFLOW {
                finished_nodes.insert((run["id"].to_string(), node["id"].to_string()));
            }
        }
    }

    let request = json!({"host_id": "host-3", "notices_only": true});
    let notices = client
        .call_rpc(namespace, "HostService/Poll", request)
        .await;
    let notice_counts = ["withdrawn", "releases"].map(|kind| get_items(&notices[kind]).len());
    assert_eq!(notice_counts, [1, 1], "{notices}");

    for held_step in get_items(held_steps) {
        if held_step["namespace"] == namespace {
            complete_step(client, namespace, &held_step["hostId"], &held_step["step"]).await;
        }
    }
    let mut steps = complete_ready_steps(client, namespace).await;

    let mut blocked_titles = BTreeSet::new();
    for run in list_live_runs(client, namespace).await {
        blocked_titles.insert(run["task"]["title"].as_str().unwrap().to_owned());
        assert!(steps.iter().all(|step| step["runId"] != run["id"]), "{run}");
        if run["paused"] == true {
            let request = json!({"run": run["id"]});
            client
                .call_rpc(namespace, "WorkflowService/ResumeRun", request)
                .await;
        } else {
            let outputs = json!({"verdict": "pass"});
            let request =
                json!({"run": run["id"], "node": "critic", "attempt": 1, "outputs": outputs});
            client
                .call_rpc(namespace, "WorkflowService/AnswerStep", request)
                .await;
        }
    }
    let blocked_titles: Vec<_> = blocked_titles.into_iter().collect();
    assert_eq!(
        blocked_titles,
        ["parked", "paused", "paused after a refused offer"]
    );
    steps.extend(complete_ready_steps(client, namespace).await);

    assert_eq!(list_live_runs(client, namespace).await, [] as [Value; 0]);
    for run in live_runs {
        let run = get_run(client, namespace, &run["id"]).await;
        if run["workflowId"] != FACTORY_WORKFLOW {
            assert_eq!(run["status"], "RUN_STATUS_DONE", "{run}");
        }
        if run["task"]["title"] == "paused" {
            let step = steps.iter().find(|step| step["runId"] == run["id"]);
            assert_eq!(step.unwrap()["inputs"], json!({"draft": "A draft."}));
        }
    }
    for step in steps {
        let node = (step["runId"].to_string(), step["nodeId"].to_string());
        assert!(
            !finished_nodes.contains(&node),
            "a finished step ran again: {step}"
        );
    }
}

/// Asserts that `IngestCard` returns `already` for an open card and a closed card in the store, so
/// that neither starts a second run.
pub async fn ingest_known_cards(client: &JsonClient, namespace: &str) {
    for (id, title) in [
        ("routed", "Write workflow:chain"),
        ("closed", "bot:builder"),
    ] {
        let request = json!({"card": {"id": id, "title": title}});
        let response = client
            .call_rpc(namespace, "WorkflowService/IngestCard", request)
            .await;
        assert_eq!(response["already"], true, "{id}: {response}");
    }
}

pub async fn finish_channels(client: &JsonClient, namespace: &str) {
    let list_concepts = async |request| {
        let page = client
            .call_rpc(namespace, "ChannelService/ListConcepts", request)
            .await;
        get_items(&page["concepts"]).to_vec()
    };
    let reclaimable_concept = list_concepts(json!({"reclaimable": true})).await;
    let reclaimable_concept = reclaimable_concept
        .iter()
        .find(|concept| concept["owner"] == "silent");
    let reclaimable_concept =
        reclaimable_concept.expect("the silent agent's concept is reclaimable");
    let channel = &reclaimable_concept["channel"];
    let fenced_headers = json!({"copse-namespace": namespace, "copse-caller": "fenced"});
    let request = json!({"channel": channel});
    let heartbeat_result = client
        .send_request("ChannelService/Heartbeat", &fenced_headers, &request)
        .await;
    assert_eq!(
        get_reason(&heartbeat_result.unwrap_err()),
        "ERROR_REASON_FENCED"
    );
    let request =
        json!({"channel": channel, "concept": reclaimable_concept["id"], "new_owner": "successor"});
    client
        .call_rpc(namespace, "ChannelService/Reclaim", request)
        .await;

    // An expanded concept ends when its child channel ends, and a sealed root concept ends when the
    // channel's last other concept ends.
    let is_leaf = |concept: &Value| concept["id"] != "root" && concept["expandedInto"] == "";
    loop {
        let concepts = list_concepts(json!({})).await;
        let is_last_in_channel = |root: &&Value| {
            let is_sibling = |concept: &&Value| concept["channel"] == root["channel"];
            concepts.iter().filter(is_sibling).count() == 1
        };
        let leaf = concepts.iter().find(|concept| is_leaf(concept));
        let Some(next_concept) = leaf.or_else(|| concepts.iter().find(is_last_in_channel)) else {
            break;
        };
        let status = "CONCEPT_STATUS_DONE";
        let request = json!({"channel": next_concept["channel"], "concept": next_concept["id"], "status": status});
        client
            .call_rpc(namespace, "ChannelService/FinishConcept", request)
            .await;
    }
    let list_response = client
        .call_rpc(namespace, "ChannelService/ListChannels", json!({}))
        .await;
    assert_eq!(list_response["channels"], json!([]));
}

/// Undoes the tidy that archived the idle bots, and restores a merged bot with its memory.
pub async fn restore_archived_bots(client: &JsonClient, namespace: &str) {
    let journal = client
        .call_rpc(namespace, "TreeService/ListReorgs", json!({}))
        .await;
    let is_daily = |reorg: &&Value| reorg["trigger"] == "REORG_TRIGGER_DAILY_TIDY";
    let tidy = get_items(&journal["reorgs"]).iter().find(is_daily).unwrap();
    let get_idle_bot = async || {
        let request = json!({"bot": "cooking"});
        client
            .call_rpc(namespace, "TreeService/GetBot", request)
            .await["bot"]
            .take()
    };
    assert_eq!(get_idle_bot().await["archived"], true);
    client
        .call_rpc(
            namespace,
            "TreeService/UndoReorg",
            json!({"id": tidy["id"]}),
        )
        .await;
    assert_eq!(get_idle_bot().await["archived"], false);

    let request = json!({"bot": "tester-bot"});
    let restore_response = client
        .call_rpc(namespace, "TreeService/RestoreBot", request)
        .await;
    assert_eq!(restore_response["bot"]["place"], "BOT_PLACE_CHILD");
    assert_eq!(
        restore_response["bot"]["memory"][0]["text"],
        "The nightly build is slow."
    );
}
