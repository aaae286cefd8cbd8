//! The documented backup and restore of each store, with a run in progress.

use copse_proto::v1::Verdict;
use copse_tests::{Deployment, Storage, Topology};
use tempfile::TempDir;

use super::{build_documented_shell, capture_output};
use crate::{
    api::{ApiClient, build_child_request},
    command_probe::CommandProbe,
};

/// Creates a bot, and starts a run whose first step waits for a host. Returns the run's id.
async fn start_work(deployment: &Deployment) -> String {
    let api = ApiClient::from_deployment(deployment);
    api.create_child("before", &api.ensure_root().await).await;
    api.start_run("weekly", "Outlive a restore").await
}

async fn write_after_backup(deployment: &Deployment) {
    let api = ApiClient::from_deployment(deployment);
    api.create_child("after", &api.ensure_root().await).await;
}

async fn assert_resumes_from_backup(storage: Storage, run_id: &str) {
    let deployment = Deployment::start(Topology::OneProcess, storage);
    let deployment = deployment.await.unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let root_id = api.ensure_root().await;
    assert_eq!(api.check_send(&root_id, "before").await.0, Verdict::Allow);
    let create_result = api
        .get_tree_client()
        .create_child(build_child_request("after", &root_id))
        .await;
    create_result.unwrap();
    let _host = probe.spawn_host(&deployment, "echo ok");
    api.wait_until_done(run_id).await;
}

/// Runs the commands under `heading` in `docs/operations.md`, with `BACKUP` in `directory` and
/// `variable` set to the location of `storage`.
async fn run_documented_commands(
    heading: &str,
    directory: &TempDir,
    variable: &str,
    storage: &Storage,
) {
    let [_, location] = storage.to_args();
    let shell = build_documented_shell(heading).env(variable, location);
    let shell = shell.env("BACKUP", directory.path().join("backup"));
    capture_output(shell).await.unwrap();
}

#[tokio::test]
async fn sqlite_is_restored_from_a_copy_of_its_directory() {
    let directory = tempfile::tempdir().unwrap();
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let run_id = start_work(&deployment).await;

    // SIGKILL is the worst case: the latest commits are then only in the write-ahead logs.
    deployment.kill().unwrap();
    run_documented_commands(
        "Back up SQLite",
        &directory,
        "COPSE_DATA",
        &deployment.storage,
    )
    .await;
    deployment.restart().await.unwrap();
    write_after_backup(&deployment).await;

    let restored_storage = Storage::create_sqlite().unwrap();
    run_documented_commands("Restore SQLite", &directory, "NEW_DATA", &restored_storage).await;
    assert_resumes_from_backup(restored_storage, &run_id).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, pg_dump and pg_restore"]
async fn postgres_is_restored_from_a_dump_taken_while_it_serves() {
    let directory = tempfile::tempdir().unwrap();
    let deployment = Deployment::start(Topology::ThreeProcesses, Storage::create_postgres().await);
    let deployment = deployment.await.unwrap();
    let run_id = start_work(&deployment).await;

    run_documented_commands(
        "Back up PostgreSQL",
        &directory,
        "DATABASE_URL",
        &deployment.storage,
    )
    .await;
    write_after_backup(&deployment).await;

    let restored_storage = Storage::create_postgres().await;
    run_documented_commands(
        "Restore PostgreSQL",
        &directory,
        "NEW_DATABASE_URL",
        &restored_storage,
    )
    .await;
    assert_resumes_from_backup(restored_storage, &run_id).await;
}
