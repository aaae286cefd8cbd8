//! Tests of a store that is full, corrupt, in a newer format or locked by a stalled session. Each
//! case must produce a descriptive error and lose no data.

use std::{ffi::OsString, fs, os::unix::fs::PermissionsExt, path::Path};

use copse_core::Error;
use copse_proto::v1::{
    CheckSendRequest, EnsureRootRequest, ErrorReason, GetBotRequest, PollRequest,
    RegisterBotRequest, WaitRunRequest, WatchTreeRequest, host_service_client::HostServiceClient,
    policy_service_client::PolicyServiceClient, tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::{
    Binary, Postgres, Process, ProcessSpec, Server, Storage, wait_until, with_timeout,
};
use futures_util::StreamExt;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;
use tonic::Status;

use crate::{api::build_start_request, releases::wait_until_not_serving};

/// A 32 MiB tmpfs that is mounted only in the private mount namespace of `namespace_process`.
struct SmallDisk {
    namespace_process: Process,
    mount_point: TempDir,
    /// Wraps a `ProcessSpec` so that it runs as the user that owns the file system.
    switch_user: fn(ProcessSpec) -> ProcessSpec,
}

impl SmallDisk {
    async fn mount(switch_user: fn(ProcessSpec) -> ProcessSpec) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o size=32m tmpfs "$0" && mkdir "$0/data" &&
            echo mounted && exec sleep 3600"#;
        let unshare_spec =
            ProcessSpec::from_program("unshare").args(["--map-root-user", "--mount", "sh", "-c"]);
        let mut namespace_process = Process::spawn(&switch_user(
            unshare_spec.arg(script).arg(mount_point.path()),
        ))
        .unwrap();
        namespace_process.wait_for_output("mounted").await.unwrap();
        Self {
            namespace_process,
            mount_point,
            switch_user,
        }
    }

    /// Returns the path of the file `name`, as seen from outside the mount namespace.
    fn get_path(&self, name: &str) -> String {
        let (pid, mount_point) = (
            self.namespace_process.get_pid(),
            self.mount_point.path().display(),
        );
        format!("/proc/{pid}/root{mount_point}/{name}")
    }

    async fn fill(&self) {
        self.run_filler_script(r#"! cat /dev/zero >"$0""#).await;
    }

    async fn free_space(&self) {
        self.run_filler_script(r#"rm "$0""#).await;
    }

    async fn run_filler_script(&self, script: &str) {
        let shell = ProcessSpec::from_program("sh").args(["-c", script, &self.get_path("ballast")]);
        Process::run(&(self.switch_user)(shell)).await.unwrap();
    }
}

pub fn build_serve_spec(storage: impl IntoIterator<Item = impl Into<OsString>>) -> ProcessSpec {
    let spec = ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .arg("serve");
    spec.args(storage.into_iter().map(Into::into))
}

/// Returns a large random prompt that is unique to `bot_index`, so that it cannot be compressed
/// into an existing database page.
fn generate_prompt(bot_index: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(bot_index);
    (0..20_000).map(|_| rng.alphanumeric()).collect()
}

pub async fn register_bot(server: &Server, bot_index: u64) -> Result<(), Status> {
    let request = RegisterBotRequest {
        id: format!("bot-{bot_index}"),
        name: Some(format!("Bot {bot_index}")),
        prompt: Some(generate_prompt(bot_index)),
        standalone: true,
        ..Default::default()
    };
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    tree_client.register_bot(request).await.map(drop)
}

pub async fn read_bot(server: &Server, bot_index: u64) -> Result<(), Status> {
    let bot = format!("bot-{bot_index}");
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    let bot = tree_client
        .get_bot(GetBotRequest { bot })
        .await?
        .into_inner()
        .bot;
    assert!(
        bot.unwrap().prompt == generate_prompt(bot_index),
        "bot {bot_index} has changed"
    );
    Ok(())
}

pub async fn assert_bots_exist(server: &Server, count: u64) {
    for bot_index in 0..count {
        read_bot(server, bot_index).await.unwrap();
    }
}

#[track_caller]
pub fn assert_error(status: &Status, reason: ErrorReason, expected_text: &str) {
    assert_eq!(Error::get_reason(status), Some(reason), "{status}");
    assert!(status.message().contains(expected_text), "{status}");
}

/// Starts a server, registers one bot, and stops the server.
async fn seed_and_stop_server(spec: ProcessSpec) -> Server {
    let mut server = Server::start(spec).await.unwrap();
    register_bot(&server, 0).await.unwrap();
    assert!(server.process.terminate().await.unwrap().success());
    server
}

pub async fn get_restart_error(server: &mut Server) -> String {
    let error = server
        .restart()
        .await
        .expect_err("the server must not start");
    format!("{error:#}")
}

async fn execute_sql(url: &str, sql: &str) {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await.unwrap();
    connection.execute(AssertSqlSafe(sql)).await.unwrap();
    connection.close().await.unwrap();
}

fn get_tree_database_url(storage: &Storage) -> String {
    match storage {
        Storage::Sqlite(directory) => format!("sqlite:{}/tree.db", directory.path().display()),
        Storage::Postgres(url) => url.clone(),
    }
}

async fn assert_recovers_from_full_disk(disk: &SmallDisk, spec: ProcessSpec) {
    let mut server = Server::start(spec).await.unwrap();
    register_bot(&server, 0).await.unwrap();
    disk.fill().await;
    let mut stored_count = 1;
    let error = loop {
        match register_bot(&server, stored_count).await {
            Ok(()) => stored_count += 1,
            Err(error) => break error,
        }
        assert!(stored_count < 100, "the disk never filled");
    };
    assert_error(&error, ErrorReason::StoreFull, "disk is full");
    assert_bots_exist(&server, stored_count).await;
    assert_error(
        &read_bot(&server, stored_count).await.unwrap_err(),
        ErrorReason::BotNotFound,
        "bot-",
    );

    disk.free_space().await;
    register_bot(&server, stored_count).await.unwrap();
    server.restart().await.unwrap();
    assert_bots_exist(&server, stored_count + 1).await;
}

#[tokio::test]
#[ignore = "needs unshare and nsenter"]
async fn sqlite_recovers_from_a_full_disk() {
    let disk = SmallDisk::mount(|spec| spec).await;
    // SQLite resolves symlinks in its path, so the server must run inside the mount namespace.
    let target_flag = format!("--target={}", disk.namespace_process.get_pid());
    let nsenter = [
        "nsenter",
        &target_flag,
        "--user",
        "--mount",
        "--preserve-credentials",
    ];
    let spec =
        build_serve_spec([Path::new("--data"), disk.mount_point.path()]).with_wrapper(nsenter);
    assert_recovers_from_full_disk(&disk, spec).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and unshare"]
async fn postgres_recovers_from_a_full_disk() {
    let disk = SmallDisk::mount(Postgres::drop_root_privileges).await;
    let postgres = Postgres::start().await.unwrap();
    let (url, location) = (postgres.get_url(), disk.get_path("data"));
    execute_sql(
        &url,
        &format!("CREATE TABLESPACE small LOCATION '{location}'"),
    )
    .await;
    execute_sql(&url, "ALTER ROLE postgres SET default_tablespace = small").await;
    assert_recovers_from_full_disk(&disk, build_serve_spec(["--database-url", &url])).await;
}

#[tokio::test]
async fn a_corrupt_file_is_rejected_and_not_modified() {
    let directory = tempfile::tempdir().unwrap();
    let mut server =
        seed_and_stop_server(build_serve_spec([Path::new("--data"), directory.path()])).await;
    let file = directory.path().join("tree.db");
    let original_bytes = fs::read(&file).unwrap();

    // The ranges cover the header, the schema, and all tables.
    for range in [0..100, 100..4096, 4096..original_bytes.len()] {
        let mut corrupted_bytes = original_bytes.clone();
        corrupted_bytes[range].fill(0xa5);
        fs::write(&file, &corrupted_bytes).unwrap();
        let error = get_restart_error(&mut server).await;
        assert!(error.contains("corrupt; restore it"), "{error}");
        assert!(
            fs::read(&file).unwrap() == corrupted_bytes,
            "the file was changed"
        );
    }
    fs::write(&file, original_bytes).unwrap();
    server.restart().await.unwrap();
    assert_bots_exist(&server, 1).await;
}

async fn assert_corrupt_log_fails_calls_until_restored(storage: Storage) {
    let mut server = seed_and_stop_server(build_serve_spec(storage.to_args())).await;
    let url = get_tree_database_url(&storage);
    execute_sql(&url, "CREATE TABLE backup AS SELECT * FROM roster_log").await;
    for corruption_sql in [
        "UPDATE roster_log SET entry = substr(entry, 1, 30)",
        "DELETE FROM roster_log",
    ] {
        server.process.kill().unwrap();
        execute_sql(&url, corruption_sql).await;
        server.restart().await.unwrap();
        for result in [read_bot(&server, 0).await, register_bot(&server, 1).await] {
            assert_error(&result.unwrap_err(), ErrorReason::StoreCorrupt, "corrupt");
        }
        assert!(
            server
                .process
                .read_log()
                .contains("roster log of namespace default")
        );
    }
    execute_sql(&url, "INSERT INTO roster_log SELECT * FROM backup").await;
    register_bot(&server, 1).await.unwrap();
    assert_bots_exist(&server, 2).await;
}

async fn assert_newer_store_is_rejected_and_preserved(storage: Storage) {
    let mut server = seed_and_stop_server(build_serve_spec(storage.to_args())).await;
    let url = get_tree_database_url(&storage);
    execute_sql(
        &url,
        "UPDATE copse_formats SET version = version + 1, oldest_reader = '99.0.0'",
    )
    .await;
    let error = get_restart_error(&mut server).await;
    assert!(error.contains("needs Copse 99.0.0 or later"), "{error}");

    // Marks the newer format as still readable by this release.
    execute_sql(&url, "UPDATE copse_formats SET oldest_reader = '0.1.0'").await;
    server.restart().await.unwrap();
    register_bot(&server, 1).await.unwrap();
    assert_bots_exist(&server, 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_running_replica_stops_serving_a_newer_store() {
    let storage = Storage::create_postgres().await;
    let mut server = Server::start(build_serve_spec(storage.to_args()))
        .await
        .unwrap();
    register_bot(&server, 0).await.unwrap();
    let mut workflow_client = WorkflowServiceClient::new(server.create_channel());
    let start_response = workflow_client
        .start_run(build_start_request("weekly", "Report"))
        .await
        .unwrap();
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    let watch = tree_client.watch_tree(WatchTreeRequest::default()).await;
    let mut watch = watch.unwrap().into_inner();

    // These long polls run no query while they wait, so only the replica's periodic database poll
    // can end them.
    let wait = Some(prost_types::Duration {
        seconds: 60,
        nanos: 0,
    });
    let mut host_client = HostServiceClient::new(server.create_channel());
    let poll_call = host_client.poll(PollRequest {
        host_id: "host".into(),
        workflows: vec!["delivery".into()],
        wait,
        ..Default::default()
    });
    let wait_call = workflow_client.wait_run(WaitRunRequest {
        run: start_response.into_inner().run.unwrap().id,
        wait,
    });
    let watch_end = async {
        loop {
            match watch.message().await {
                Ok(update) => assert!(update.is_some(), "the watch ended without an error"),
                Err(status) => break status,
            }
        }
    };
    let migration = async {
        register_bot(&server, 1).await.unwrap();
        let upgrade_sql =
            "UPDATE copse_formats SET version = version + 1, oldest_reader = '99.0.0'";
        execute_sql(&get_tree_database_url(&storage), upgrade_sql).await;
    };
    let waiting_calls = async { tokio::join!(poll_call, wait_call, watch_end, migration) };
    let (poll_result, wait_result, watch_end, ()) =
        with_timeout("the waiting calls", waiting_calls)
            .await
            .unwrap();

    let check_request = CheckSendRequest {
        sender: "bot-0".into(),
        target: "bot-1".into(),
        at_least_revision: Some(1),
        ..Default::default()
    };
    let mut policy_client = PolicyServiceClient::new(server.create_channel());
    for status in [
        poll_result.unwrap_err(),
        wait_result.unwrap_err(),
        watch_end,
        policy_client.check_send(check_request).await.unwrap_err(),
        read_bot(&server, 0).await.unwrap_err(),
        register_bot(&server, 2).await.unwrap_err(),
    ] {
        assert_error(&status, ErrorReason::StoreTooNew, "needs Copse 99.0.0");
    }
    wait_until_not_serving(&server).await;
    server
        .process
        .wait_for_output("has stopped serving")
        .await
        .unwrap();
    assert!(server.process.terminate().await.unwrap().success());
}

fn get_mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn sqlite_files_are_private_in_an_existing_directory() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let files: Vec<_> = ["tree", "workflow"]
        .into_iter()
        .flat_map(|name| {
            ["db", "db-wal", "db-shm", "lock"].map(|extension| format!("{name}.{extension}"))
        })
        .map(|name| directory.path().join(name))
        .collect();
    let assert_private = || {
        for file in &files {
            assert_eq!(get_mode(file), 0o600, "{}", file.display());
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), files.len());
        assert_eq!(get_mode(directory.path()), 0o755);
    };

    let zero_umask_wrapper = ["sh", "-c", r#"umask 0; exec "$@""#, "sh"];
    let spec =
        build_serve_spec([Path::new("--data"), directory.path()]).with_wrapper(zero_umask_wrapper);
    let mut server = Server::start(spec).await.unwrap();
    register_bot(&server, 0).await.unwrap();
    assert_private();

    // A killed server leaves its `-wal` and `-shm` files, and 0.1.0 made every file world-readable.
    server.process.kill().unwrap();
    for file in &files {
        fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
    }
    server.restart().await.unwrap();
    assert_private();
    assert_bots_exist(&server, 1).await;
}

#[tokio::test]
async fn a_corrupt_archive_row_fails_only_the_calls_that_need_it() {
    let storage = Storage::create_sqlite().unwrap();
    let server = Server::start(build_serve_spec(storage.to_args()))
        .await
        .unwrap();
    let write_with_key = async || {
        let mut request = tonic::Request::new(EnsureRootRequest {});
        request
            .metadata_mut()
            .insert("idempotency-key", "once".parse().unwrap());
        TreeServiceClient::new(server.create_channel())
            .ensure_root(request)
            .await
    };
    write_with_key().await.unwrap();
    execute_sql(
        &get_tree_database_url(&storage),
        "UPDATE roster_archive SET body = substr(body, 1, 9)",
    )
    .await;
    assert_error(
        &write_with_key().await.unwrap_err(),
        ErrorReason::StoreCorrupt,
        "corrupt",
    );
    register_bot(&server, 0).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_that_stalls_in_mid_statement_is_terminated() {
    let storage = Storage::create_postgres().await;
    let server = Server::start(build_serve_spec(storage.to_args()))
        .await
        .unwrap();
    register_bot(&server, 0).await.unwrap();

    // `stalled_connection` locks the head row, and stops reading a result that exceeds the socket
    // buffers.
    let mut stalled_connection = sqlx::PgConnection::connect(&get_tree_database_url(&storage))
        .await
        .unwrap();
    stalled_connection
        .execute("BEGIN; SELECT 1 FROM roster_heads FOR UPDATE")
        .await
        .unwrap();
    let mut rows =
        stalled_connection.fetch("SELECT repeat('x', 100000) FROM generate_series(1, 10000)");
    rows.next().await.unwrap().unwrap();

    wait_until("a write", async || register_bot(&server, 1).await.ok())
        .await
        .unwrap();
    assert_bots_exist(&server, 2).await;
}

#[tokio::test]
async fn a_corrupt_sqlite_log_fails_calls_until_it_is_restored() {
    assert_corrupt_log_fails_calls_until_restored(Storage::create_sqlite().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_corrupt_postgres_log_fails_calls_until_it_is_restored() {
    assert_corrupt_log_fails_calls_until_restored(Storage::create_postgres().await).await;
}

#[tokio::test]
async fn a_newer_sqlite_store_is_rejected_and_preserved() {
    assert_newer_store_is_rejected_and_preserved(Storage::create_sqlite().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_postgres_store_is_rejected_and_preserved() {
    assert_newer_store_is_rejected_and_preserved(Storage::create_postgres().await).await;
}
