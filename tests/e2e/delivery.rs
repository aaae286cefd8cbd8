//! The main use case: `copse host --exec` runs the `delivery` workflow.

use copse_proto::v1::{AttemptEnd, SendReason, Verdict};
use copse_tests::{Binary, Deployment, Storage, Topology, wait_until};

use crate::{api::ApiClient, command_probe::CommandProbe};

/// The nodes of `delivery`. The nodes in each group run in parallel.
const NODE_GROUPS: [&[&str]; 5] = [
    &["planner"],
    &["writer"],
    &["coder"],
    &["reviewer", "tester"],
    &["deployer"],
];

const GATED_SCRIPT: &str = r#"
    cat >"$STAGE/$COPSE_NODE_ID.input"
    log_line "$COPSE_NODE_ID"
    wait_at_gate "$COPSE_NODE_ID"
    case $COPSE_NODE_ID in
        reviewer) printf 'OUTPUT verdict: approve\nOUTPUT review: ' ;;
        tester) printf 'OUTPUT verdict: pass\nOUTPUT report: ' ;;
    esac
    echo "the work of $COPSE_NODE_ID"
"#;

async fn start_three_processes_on_postgres() -> Deployment {
    let storage = Storage::create_postgres().await;
    Deployment::start(Topology::ThreeProcesses, storage)
        .await
        .unwrap()
}

#[tokio::test]
async fn completes_in_one_process_on_sqlite() {
    assert_run_completes(Deployment::start_on_sqlite().await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn completes_as_three_processes_on_postgres() {
    assert_run_completes(start_three_processes_on_postgres().await).await;
}

#[tokio::test]
async fn survives_kill_9_at_every_step_in_one_process_on_sqlite() {
    assert_run_survives_kill_9(Deployment::start_on_sqlite().await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn survives_kill_9_at_every_step_as_three_processes_on_postgres() {
    assert_run_survives_kill_9(start_three_processes_on_postgres().await).await;
}

async fn assert_run_completes(deployment: Deployment) {
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let _host = probe.spawn_host(&deployment, GATED_SCRIPT);
    let root_id = api.ensure_root().await;
    let run_id = api.start_run("delivery", "Add a dark theme").await;
    let format_bot_id = |node| format!("run:{run_id}:{node}");

    for group in NODE_GROUPS {
        // No step of `group` is unblocked yet, so all of them must be running concurrently.
        for node in group {
            probe.wait_for_line(node).await;
            let send_to_root_result = api.check_send(&format_bot_id(node), &root_id).await;
            assert_eq!(send_to_root_result, (Verdict::Deny, SendReason::RunBot));
            let send_from_root_result = api.check_send(&root_id, &format_bot_id(node)).await;
            assert_eq!(send_from_root_result, (Verdict::Allow, SendReason::RunBot));
        }
        group.iter().for_each(|node| probe.open_gate(node));
    }

    let finished_run = api.wait_until_done(&run_id).await;
    let release = &finished_run.nodes.last().unwrap().outputs["release"];
    assert_eq!(release, "the work of deployer");
    assert!(
        probe
            .read_file("planner.input")
            .contains("Add a dark theme")
    );
    let join_input = probe.read_file("deployer.input");
    assert!(join_input.contains("the work of reviewer"), "{join_input}");
    assert!(join_input.contains("the work of tester"), "{join_input}");
    for node in NODE_GROUPS.iter().copied().flatten() {
        let check_result = api.check_send(&root_id, &format_bot_id(node)).await;
        assert_eq!(check_result, (Verdict::Deny, SendReason::UnknownBot));
    }
}

async fn assert_run_survives_kill_9(mut deployment: Deployment) {
    let probe = CommandProbe::new();
    let _host = probe.spawn_host(&deployment, GATED_SCRIPT);
    let run_id = ApiClient::from_deployment(&deployment)
        .start_run("delivery", "Add a dark theme")
        .await;

    for group in NODE_GROUPS {
        for node in group {
            probe.wait_for_line(node).await;
        }
        deployment.kill().unwrap();
        group.iter().for_each(|node| probe.open_gate(node));
        deployment.restart().await.unwrap();
    }

    let api = ApiClient::from_deployment(&deployment);
    api.wait_until_done(&run_id).await;
    let (mut executed_nodes, mut nodes) = (probe.read_journal(), NODE_GROUPS.concat());
    executed_nodes.sort();
    nodes.sort();
    assert_eq!(executed_nodes, nodes, "each step is executed once");
    let attempts = api.list_attempts(&run_id).await;
    let attempt_ends: Vec<_> = attempts.iter().map(|attempt| attempt.end()).collect();
    assert_eq!(attempt_ends, [AttemptEnd::Done; 6]);
}

#[tokio::test]
async fn a_run_that_ends_while_the_tree_is_down_is_released_after_its_restart() {
    let storage = Storage::create_sqlite().unwrap();
    let mut deployment = Deployment::start(Topology::ThreeProcesses, storage)
        .await
        .unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let _host = probe.spawn_host(&deployment, GATED_SCRIPT);
    let root_id = api.ensure_root().await;
    let run_id = api.start_run("delivery", "Add a dark theme").await;
    probe.wait_for_line("planner").await;

    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    NODE_GROUPS
        .concat()
        .iter()
        .for_each(|node| probe.open_gate(node));
    let is_release_pending = async || api.get_run(&run_id).await.release_pending.then_some(());
    wait_until("the last step", is_release_pending)
        .await
        .unwrap();
    deployment
        .get_server_mut(Binary::Tree)
        .restart()
        .await
        .unwrap();

    api.wait_until_done(&run_id).await;
    let check_result = api
        .check_send(&root_id, &format!("run:{run_id}:planner"))
        .await;
    assert_eq!(check_result, (Verdict::Deny, SendReason::UnknownBot));
}
