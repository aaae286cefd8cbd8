//! After a workflow or a namespace is deleted, no call, backup or data file has its content.

use std::{fs, path::Path};

use copse_proto::v1::{
    ErrorReason, Node, StartRunRequest, Task, WatchRunsRequest, run_change::Change,
};
use copse_tests::{Deployment, Storage, Topology, with_timeout};
use tonic::{Code, Request};

use super::Shell;
use crate::{
    api::{ApiClient, get_error_reason},
    command_probe::CommandProbe,
};

/// Every text of the deleted data has it. It has no repetition, so compressing the log leaves it intact.
const MARKER: &str = "Zq8xK3vN7wPj";

fn contains_marker(path: &Path) -> bool {
    let bytes = fs::read(path).unwrap();
    bytes
        .windows(MARKER.len())
        .any(|window| window == MARKER.as_bytes())
}

/// Returns the names of the SQLite files that have `MARKER`.
fn find_marked_files(storage: &Storage) -> Vec<String> {
    let Storage::Sqlite(directory) = storage else {
        return Vec::new();
    };
    let paths = fs::read_dir(directory.path())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.is_file() && contains_marker(path))
        .map(|path| path.display().to_string())
        .collect()
}

fn build_keyed_request(workflow: &str) -> Request<StartRunRequest> {
    let text = if workflow == "secret" {
        MARKER
    } else {
        "Public"
    };
    let task = Task {
        title: text.into(),
        brief: text.into(),
        ..Task::default()
    };
    let mut request = Request::new(StartRunRequest {
        workflow: workflow.into(),
        task: Some(task),
        ..Default::default()
    });
    request
        .metadata_mut()
        .insert("idempotency-key", workflow.parse().unwrap());
    request
}

async fn delete_workflow_then_namespace(deployment: Deployment) {
    let (shell, api, probe) = (
        Shell::new(),
        ApiClient::from_deployment(&deployment),
        CommandProbe::new(),
    );
    let mut client = api.get_workflow_client();
    let mut watch = client
        .watch_runs(WatchRunsRequest::default())
        .await
        .unwrap()
        .into_inner();
    let cursor = watch.message().await.unwrap().unwrap().cursor;
    let build_watch_request = || WatchRunsRequest {
        cursor: cursor.clone(),
        ..Default::default()
    };
    for version in 1..=2 {
        let node = Node {
            prompt: format!("{MARKER} {version}"),
            ..Node::default()
        };
        api.save_one_step_workflow("secret", node).await;
    }
    let response = client
        .start_run(build_keyed_request("secret"))
        .await
        .unwrap();
    let finished_run_id = response.into_inner().run.unwrap().id;
    let script = format!("echo {MARKER} >&2; echo {MARKER}");
    let mut host = probe.spawn_host_with_flags(&deployment, &script, &["--workflow", "secret"]);
    api.wait_until_done(&finished_run_id).await;
    host.terminate().await.unwrap();
    let stopped_run_id = api.start_run("secret", MARKER).await;
    let public_response = client
        .start_run(build_keyed_request("weekly"))
        .await
        .unwrap()
        .into_inner();
    shell
        .run_commands(&deployment, "copse backup copse.backup")
        .await;
    assert!(contains_marker(&shell.get_path("copse.backup")));

    // The deletion would not wait for the purge if a release were pending for long.
    shell
        .run_commands(&deployment, &format!("copse runs stop {stopped_run_id}"))
        .await;
    api.wait_until_failed(&stopped_run_id).await;
    shell
        .run_commands(
            &deployment,
            "copse workflow delete secret --yes; copse backup copse.backup",
        )
        .await;
    assert!(!contains_marker(&shell.get_path("copse.backup")));
    assert_eq!(find_marked_files(&deployment.storage), [""; 0]);
    for rpc in ["GetRun", "ListAttempts", "ListRunEvents", "RetryRun"] {
        let commands = format!(r#"copse call {rpc} '{{"run": "{finished_run_id}"}}'"#);
        shell
            .assert_failure(&deployment, &commands, "no run has the id")
            .await;
    }
    let commands =
        format!(r#"copse call GetTranscript '{{"run": "{finished_run_id}", "node": "secret"}}'"#);
    shell
        .assert_failure(&deployment, &commands, "no run has the id")
        .await;
    let status = client
        .start_run(build_keyed_request("secret"))
        .await
        .unwrap_err();
    assert_eq!(get_error_reason(&status), ErrorReason::ResponseDeleted);
    let response = client
        .start_run(build_keyed_request("weekly"))
        .await
        .unwrap();
    assert_eq!(response.into_inner(), public_response);

    let mut watch = client
        .watch_runs(build_watch_request())
        .await
        .unwrap()
        .into_inner();
    let mut changes = Vec::new();
    while !changes.contains(&Some(Change::WorkflowDeleted(true))) {
        let response = with_timeout("a change", watch.message())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        changes.extend(response.changes.into_iter().map(|change| change.change));
    }
    let text = format!("{changes:?}");
    assert!(text.contains("Public") && !text.contains(MARKER), "{text}");

    api.start_run("weekly", MARKER).await;
    let commands = format!(
        r#"copse bot register Chief --role {MARKER}; copse call OpenChannel '{{"goal": "{MARKER}"}}' --as Chief
        copse bot register Neighbor --namespace default0; copse namespace delete default --yes; copse backup copse.backup"#
    );
    shell.run_commands(&deployment, &commands).await;
    assert!(!contains_marker(&shell.get_path("copse.backup")));
    assert_eq!(find_marked_files(&deployment.storage), [""; 0]);
    let mut watch = client
        .watch_runs(build_watch_request())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(watch.message().await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(
        shell
            .run_commands(&deployment, "copse namespace list")
            .await,
        "NAMESPACE\ndefault0\n"
    );
    let response = client
        .start_run(build_keyed_request("weekly"))
        .await
        .unwrap();
    assert_ne!(response.into_inner(), public_response);
}

#[tokio::test]
async fn deleted_content_is_unreadable_on_sqlite() {
    delete_workflow_then_namespace(Deployment::start_on_sqlite().await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn deleted_content_is_unreadable_on_postgres() {
    let deployment = Deployment::start(Topology::ThreeProcesses, Storage::create_postgres().await);
    delete_workflow_then_namespace(deployment.await.unwrap()).await;
}
