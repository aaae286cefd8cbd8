//! Tests the creation, retention and deletion of `$COPSE_RUN_DIR`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use copse_proto::v1::{Node, RetryRunRequest};
use copse_tests::{Deployment, Storage, Topology};
use serde_json::{Value, json};

use crate::{api::ApiClient, command_probe::CommandProbe};

const WRITE_RESULT_SCRIPT: &str = r#"echo kept >"$COPSE_RUN_DIR/result"; echo ok"#;
const DEBUG_LOG_FLAGS: [&str; 2] = ["--log", "info,copse_host=debug"];

/// Starts a server and saves a one-step workflow `job`.
async fn set_up_deployment() -> (Deployment, ApiClient, CommandProbe) {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    api.save_one_step_workflow("job", Node::default()).await;
    (deployment, api, CommandProbe::new())
}

fn get_record_path(probe: &CommandProbe, run_id: &str) -> PathBuf {
    probe.get_run_directory(&format!(".{run_id}.json"))
}

fn read_record(probe: &CommandProbe, run_id: &str) -> Value {
    serde_json::from_slice(&fs::read(get_record_path(probe, run_id)).unwrap()).unwrap()
}

fn get_mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Runs `job` to completion on a host that then exits. Returns the run's id.
async fn complete_run(
    deployment: &Deployment,
    api: &ApiClient,
    probe: &CommandProbe,
    script: &str,
) -> String {
    let mut host = probe.spawn_host(deployment, script);
    let run_id = api.start_run("job", "Do it").await;
    host.wait_for_output("released").await.unwrap();
    host.terminate().await.unwrap();
    run_id
}

/// Creates the run directory of `run_id` with a `result` file. Writes and returns its record: a
/// copy of `template` that ended `age_days` ago.
fn create_directory(probe: &CommandProbe, run_id: &str, template: &Value, age_days: u64) -> Value {
    fs::create_dir_all(probe.get_run_directory(run_id)).unwrap();
    fs::write(probe.get_run_directory(run_id).join("result"), "kept").unwrap();
    let mut record = template.clone();
    record["run_id"] = run_id.into();
    record["end"]["ended_at"] = json!(SystemTime::now() - Duration::from_hours(24 * age_days));
    fs::write(get_record_path(probe, run_id), record.to_string()).unwrap();
    record
}

async fn retry_run(api: &ApiClient, run_id: &str) -> String {
    let request = RetryRunRequest {
        run: run_id.into(),
        budget: None,
    };
    let response = api.get_workflow_client().retry_run(request).await.unwrap();
    response.into_inner().run.unwrap().id
}

#[tokio::test]
async fn a_done_runs_files_are_kept_private_and_their_path_is_logged() {
    let (deployment, api, probe) = set_up_deployment().await;
    let mut host = probe.spawn_host(&deployment, WRITE_RESULT_SCRIPT);
    let run_id = api.start_run("job", "Do it").await;
    api.wait_until_done(&run_id).await;

    let directory = probe.get_run_directory(&run_id);
    let logged_path = host.wait_for_output("files are kept in ").await.unwrap();
    assert_eq!(Path::new(&logged_path), directory);
    host.wait_for_output("released").await.unwrap();
    assert_eq!(probe.read_file(&format!("runs/{run_id}/result")), "kept\n");
    assert_eq!(get_mode(&directory), 0o700);
    assert_eq!(get_mode(&get_record_path(&probe, &run_id)), 0o600);
}

#[tokio::test]
async fn an_empty_directory_is_deleted_whether_the_run_is_done_or_fails() {
    let (deployment, api, probe) = set_up_deployment().await;
    for (script, is_done) in [("echo ok", true), ("exit 1", false)] {
        let run_id = complete_run(&deployment, &api, &probe, script).await;
        assert_eq!(api.get_run(&run_id).await.failure.is_none(), is_done);
        let entries = fs::read_dir(probe.get_path("runs")).unwrap();
        let names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(names, [".root-id"]);
    }
}

#[tokio::test]
async fn a_host_that_exits_before_the_run_ends_logs_the_path() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script = format!("{WRITE_RESULT_SCRIPT}; log_line started; wait_at_gate end");
    let mut host = probe.spawn_host(&deployment, &script);
    let run_id = api.start_run("weekly", "Do it").await;
    probe.wait_for_line("started").await;

    host.send_sigterm().unwrap();
    host.wait_for_output("draining").await.unwrap();
    probe.open_gate("end");
    assert!(host.wait_for_exit().await.unwrap().success());
    let expected = format!(
        "files are kept in {}",
        probe.get_run_directory(&run_id).display()
    );
    assert!(host.read_log().contains(&expected), "{host}");
}

#[tokio::test]
async fn each_retry_continues_in_the_first_runs_directory() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script =
        r#"cd "$COPSE_RUN_DIR"; echo "$COPSE_RUN_ID" >>runs; [ $(wc -l <runs) = 3 ] && cat runs"#;
    let _host = probe.spawn_host(&deployment, script);
    let first_run_id = api.start_run("job", "Do it").await;
    api.wait_until_failed(&first_run_id).await;
    let second_run_id = retry_run(&api, &first_run_id).await;
    api.wait_until_failed(&second_run_id).await;
    let third_run_id = retry_run(&api, &second_run_id).await;

    let output = api.wait_until_done(&third_run_id).await.nodes[0].outputs["out"].clone();
    assert_eq!(
        output,
        format!("{first_run_id}\n{second_run_id}\n{third_run_id}")
    );
    assert_eq!(read_record(&probe, &first_run_id)["run_id"], third_run_id);
    assert!(!probe.get_run_directory(&third_run_id).exists());
}

#[tokio::test]
async fn only_a_directory_whose_run_has_expired_on_this_server_is_deleted() {
    let (deployment, api, probe) = set_up_deployment().await;
    let stored_run_id = complete_run(&deployment, &api, &probe, WRITE_RESULT_SCRIPT).await;
    let template = read_record(&probe, &stored_run_id);
    let mut failed_template = template.clone();
    failed_template["end"]["is_retryable"] = true.into();

    create_directory(&probe, "expired", &template, 31);
    create_directory(&probe, "expired-failure", &failed_template, 31);
    // The next two runs are missing from the store before their retention has passed, as with an
    // empty or restored store.
    create_directory(&probe, "recent", &template, 29);
    create_directory(&probe, "recent-failure", &failed_template, 29);
    // Simulates a host whose clock is ahead of the server's: the run is expired locally, but still
    // stored.
    create_directory(&probe, &stored_run_id, &template, 31);
    let changes = [
        ("other-server", "address", json!("127.0.0.1:1")),
        ("other-namespace", "namespace", json!("acme")),
        ("unfinished", "end", Value::Null),
        ("corrupt", "run_id", Value::Null),
    ];
    for (run, field, value) in &changes {
        let mut record = create_directory(&probe, run, &template, 31);
        record[field] = value.clone();
        fs::write(get_record_path(&probe, run), record.to_string()).unwrap();
    }
    // Release 0.1.0 wrote no record file for a run directory.
    create_directory(&probe, "unrecorded", &template, 31);
    fs::remove_file(get_record_path(&probe, "unrecorded")).unwrap();

    let mut host = probe.spawn_host_with_flags(&deployment, "echo ok", &DEBUG_LOG_FLAGS);
    host.wait_for_output("swept the run directories")
        .await
        .unwrap();
    for run in ["expired", "expired-failure"] {
        assert!(!probe.get_run_directory(run).exists(), "{run}");
        assert!(!get_record_path(&probe, run).exists(), "{run}");
    }
    let other_run_ids = ["recent", "recent-failure", &stored_run_id, "unrecorded"];
    for run in changes
        .map(|(run, ..)| run)
        .into_iter()
        .chain(other_run_ids)
    {
        assert_eq!(
            probe.read_file(&format!("runs/{run}/result")),
            "kept",
            "{run}"
        );
    }
}

#[tokio::test]
async fn a_retry_that_the_record_does_not_name_extends_the_directorys_retention() {
    let (deployment, api, probe) = set_up_deployment().await;
    let failed_run_id = complete_run(
        &deployment,
        &api,
        &probe,
        &format!("{WRITE_RESULT_SCRIPT}; exit 1"),
    )
    .await;
    let retry_run_id = retry_run(&api, &failed_run_id).await;
    let mut retry_host = probe.spawn_host(&deployment, "echo ok");
    retry_host.wait_for_output("released").await.unwrap();
    retry_host.terminate().await.unwrap();
    create_directory(
        &probe,
        &failed_run_id,
        &read_record(&probe, &failed_run_id),
        31,
    );

    let mut host = probe.spawn_host_with_flags(&deployment, "echo ok", &DEBUG_LOG_FLAGS);
    host.wait_for_output("swept the run directories")
        .await
        .unwrap();
    assert_eq!(read_record(&probe, &failed_run_id)["run_id"], retry_run_id);
    assert_eq!(
        probe.read_file(&format!("runs/{failed_run_id}/result")),
        "kept"
    );
}

#[tokio::test]
async fn a_rejected_token_deletes_nothing() {
    let (deployment, api, probe) = set_up_deployment().await;
    let run_id = complete_run(&deployment, &api, &probe, WRITE_RESULT_SCRIPT).await;
    let keyed_deployment =
        Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
    let keyed_deployment = keyed_deployment.await.unwrap();
    let mut template = read_record(&probe, &run_id);
    template["address"] = keyed_deployment.get_gateway().address.to_string().into();
    create_directory(&probe, "expired", &template, 31);

    let mut host = probe.spawn_host(&keyed_deployment, "echo ok");
    assert!(!host.wait_for_exit().await.unwrap().success());
    assert_eq!(probe.read_file("runs/expired/result"), "kept");
}
