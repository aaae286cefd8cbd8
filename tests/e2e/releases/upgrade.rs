//! Upgrades from the last release's executables, with runs in progress and its host connected.

use copse_proto::v1::{
    EnsureRootRequest, ErrorReason, GetRunRequest, ListBotsRequest, ListCardsRequest, Node,
    RegisterBotRequest, policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient,
};
use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, Server, Storage, Topology, release, wait_until,
};
use sqlx::{Connection, Executor, PgConnection};
use tonic::Status;

use super::wait_until_not_serving;
use crate::{
    api::{ApiClient, build_send_request, build_start_request, get_error_reason},
    command_probe::CommandProbe,
};

/// The last release's servers and host, with two runs of `weekly` at their second step and one
/// queued run.
struct RunningRelease {
    host: Process,
    probe: CommandProbe,
    run_ids: Vec<String>,
    deployment: Deployment,
}

impl RunningRelease {
    async fn start(topology: Topology, storage: Storage) -> Self {
        let use_release =
            |binary, spec: ProcessSpec| spec.with_program(release::get_executable(binary));
        let deployment = Deployment::start_with(topology, storage, use_release).await;
        let (deployment, probe) = (deployment.unwrap(), CommandProbe::new());
        let script = r#"echo "$COPSE_RUN_ID $COPSE_NODE_ID" >>"$STAGE/journal"
            while [ "$COPSE_NODE_ID" = analyst ] && [ -d "$STAGE" ] && [ ! -e "$STAGE/gate-analyst" ]
            do sleep 0.02; done
            echo "the work of $COPSE_NODE_ID""#;
        let host_spec = ProcessSpec::from_program(release::get_executable(Binary::Copse))
            .args([
                "host",
                "--exec",
                script,
                "--address",
                &deployment.get_gateway().get_url(),
            ])
            .env("COPSE_WORK_DIR", probe.get_path("runs"))
            .env("STAGE", probe.get_path(""));
        let host = Process::spawn(&host_spec).unwrap();
        let mut run_ids = Vec::new();
        for _ in 0..3 {
            run_ids.push(
                ApiClient::from_deployment(&deployment)
                    .start_run("weekly", "Report on this week")
                    .await,
            );
        }
        for run in &run_ids[..2] {
            probe.wait_for_line(&format!("{run} analyst")).await;
        }
        Self {
            host,
            probe,
            run_ids,
            deployment,
        }
    }

    /// Asserts that the last release's `binary` no longer starts, and then replaces it with the
    /// current build.
    async fn replace_server(&mut self, binary: Binary) {
        let server = self.deployment.get_server_mut(binary);
        let restart_result = server
            .restart_with_program(release::get_executable(binary))
            .await;
        let error = format!(
            "{:#}",
            restart_result.expect_err("the release must not start")
        );
        assert!(error.contains("needs Copse 0.2.0 or later"), "{error}");
        server
            .restart_with_program(binary.get_path().unwrap())
            .await
            .unwrap();
    }

    async fn finish_runs(mut self) {
        self.probe.open_gate("analyst");
        let mut expected_steps = Vec::new();
        for run in &self.run_ids {
            ApiClient::from_deployment(&self.deployment)
                .wait_until_done(run)
                .await;
            expected_steps
                .extend(["analyst", "researcher", "writer"].map(|node| format!("{run} {node}")));
        }
        let mut steps = self.probe.read_journal();
        steps.retain(|step| self.run_ids.iter().any(|run| step.starts_with(run)));
        steps.sort();
        expected_steps.sort();
        assert_eq!(steps, expected_steps, "each step is executed once");
        assert!(self.host.terminate().await.unwrap().success());
    }
}

#[tokio::test]
#[ignore = "needs the last release's executables"]
async fn sqlite_is_upgraded_by_a_restart() {
    let mut fixture =
        RunningRelease::start(Topology::OneProcess, Storage::create_sqlite().unwrap()).await;
    fixture.deployment.terminate().await.unwrap();
    let server = fixture.deployment.get_server_mut(Binary::Copse);
    server
        .restart_with_program(Binary::Copse.get_path().unwrap())
        .await
        .unwrap();
    fixture.replace_server(Binary::Copse).await;
    fixture.finish_runs().await;
}

async fn register_bot(server: &Server, bot_index: usize) -> Result<(), Status> {
    let request = RegisterBotRequest {
        name: Some(format!("Bot {bot_index}")),
        standalone: true,
        ..Default::default()
    };
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    tree_client.register_bot(request).await.map(drop)
}

/// Starts a new tree replica while the old replica commits continuously and a backup holds table
/// locks.
async fn migrate_tree_under_load(deployment: &Deployment) {
    let Storage::Postgres(url) = &deployment.storage else {
        unreachable!("replicas need PostgreSQL");
    };
    let old_tree = deployment.get_server(Binary::Tree);
    // `pg_dump` locks the tables one by one, in the opposite order to the migration's.
    let mut backup_connection = PgConnection::connect(url).await.unwrap();
    backup_connection
        .execute("BEGIN; LOCK TABLE roster_archive IN ACCESS SHARE MODE")
        .await
        .unwrap();
    let spec = ProcessSpec::from_binary(Binary::Tree)
        .unwrap()
        .args(deployment.storage.to_args());
    let mut new_tree = Process::spawn(&spec.args(["--listen", "127.0.0.1:0"])).unwrap();
    new_tree
        .wait_for_output("roster tables is waiting for another session")
        .await
        .unwrap();
    register_bot(old_tree, 0).await.unwrap();

    let finish_backup = async {
        let is_migration_waiting = async || {
            let waiting_locks_sql =
                "SELECT FROM pg_locks WHERE NOT granted AND relation = 'roster_archive'::regclass";
            backup_connection
                .fetch_optional(waiting_locks_sql)
                .await
                .unwrap()
        };
        wait_until("another attempt", is_migration_waiting)
            .await
            .unwrap();
        backup_connection
            .execute("LOCK TABLE roster_heads IN ACCESS SHARE MODE; COMMIT")
            .await
            .unwrap();
        new_tree.wait_for_output("listening on ").await.unwrap()
    };
    let mut acknowledged_count = 1;
    let write_until_fenced = wait_until("a failed write", async || {
        let write_result = register_bot(old_tree, acknowledged_count).await;
        acknowledged_count += usize::from(write_result.is_ok());
        write_result.err()
    });
    let (address, failure) = tokio::join!(finish_backup, write_until_fenced);
    assert_eq!(
        get_error_reason(&failure.unwrap()),
        ErrorReason::StoreUnavailable
    );

    let url = format!("http://{}", address.split_whitespace().next().unwrap());
    let mut tree_client = TreeServiceClient::connect(url).await.unwrap();
    let (mut request, mut bot_count) = (ListBotsRequest::default(), 0);
    loop {
        let page = tree_client
            .list_bots(request.clone())
            .await
            .unwrap()
            .into_inner();
        bot_count += page.bots.len();
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    assert_eq!(bot_count, acknowledged_count);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and the last release's executables"]
async fn postgres_replicas_of_the_release_are_fenced_by_the_upgrade() {
    let mut fixture =
        RunningRelease::start(Topology::ThreeProcesses, Storage::create_postgres().await).await;
    let api = ApiClient::from_deployment(&fixture.deployment);
    let get_run_request = GetRunRequest {
        run: fixture.run_ids[0].clone(),
        ..Default::default()
    };

    migrate_tree_under_load(&fixture.deployment).await;
    let old_tree = fixture.deployment.get_server(Binary::Tree);
    let mut policy_client = PolicyServiceClient::new(old_tree.create_channel());
    for error in [
        policy_client
            .check_send(build_send_request("a", "b"))
            .await
            .unwrap_err(),
        api.get_tree_client()
            .list_bots(ListBotsRequest::default())
            .await
            .unwrap_err(),
        api.get_tree_client()
            .ensure_root(EnsureRootRequest {})
            .await
            .unwrap_err(),
    ] {
        assert_eq!(
            get_error_reason(&error),
            ErrorReason::StoreUnavailable,
            "{error}"
        );
    }
    wait_until_not_serving(old_tree).await;
    fixture.replace_server(Binary::Tree).await;

    // The old workflow service still works, and leases its bots from the upgraded tree service.
    api.save_one_step_workflow("short", Node::default()).await;
    api.wait_until_done(&api.start_run("short", "Say hello").await)
        .await;

    let workflow_spec = ProcessSpec::from_binary(Binary::Workflow)
        .unwrap()
        .args(fixture.deployment.storage.to_args())
        .args([
            "--tree-url",
            &fixture.deployment.get_server(Binary::Tree).get_url(),
        ]);
    let _new_workflows = Server::start(workflow_spec).await.unwrap();
    for error in [
        api.get_workflow_client()
            .get_run(get_run_request)
            .await
            .unwrap_err(),
        api.get_workflow_client()
            .list_cards(ListCardsRequest::default())
            .await
            .unwrap_err(),
        api.get_workflow_client()
            .start_run(build_start_request("weekly", "Report"))
            .await
            .unwrap_err(),
    ] {
        assert_eq!(
            get_error_reason(&error),
            ErrorReason::StoreUnavailable,
            "{error}"
        );
    }
    wait_until_not_serving(fixture.deployment.get_server(Binary::Workflow)).await;
    fixture.replace_server(Binary::Workflow).await;

    let gateway = fixture.deployment.get_server_mut(Binary::Copse);
    gateway
        .restart_with_program(Binary::Copse.get_path().unwrap())
        .await
        .unwrap();
    fixture.finish_runs().await;
}
