//! Tests the workspaces and the process supervision of `copse host` and `copse run`.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use copse_proto::v1::{FailureCode, Node, RetryRunRequest, StopRunRequest, WaitCause};
use copse_tests::{Binary, Deployment, Process, ProcessSpec, wait_until};
use rustix::process::Signal;

use crate::{api::ApiClient, command_probe::CommandProbe};

/// Starts descendants that leave the command's process group and session, and one orphan.
const ESCAPING_SCRIPT: &str = r#"
    hold_pipe
    (setsid sh -c 'trap "" TERM; touch "$STAGE/gate-orphan"; while [ -d "$STAGE" ]; do sleep 0.1; done' &)
    wait_at_gate orphan
    timeout 600 sh -c '
        trap "sleep 1; echo cleaned >>$STAGE/journal; exit" TERM
        echo started >>"$STAGE/journal"
        while [ -d "$STAGE" ]; do sleep 0.1; done'
"#;

/// Starts a server and saves a one-step workflow `job`.
async fn set_up_deployment() -> (Deployment, ApiClient, CommandProbe) {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    api.save_one_step_workflow("job", Node::default()).await;
    (deployment, api, CommandProbe::new())
}

fn run_git(probe: &CommandProbe, arguments: &str) -> String {
    let output = Command::new("git")
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(arguments.split(' '))
        .current_dir(probe.get_path("project"))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Creates a repository with an untracked `agent.sh`, and returns a spec that runs `copse` in it
/// with no Git identity.
fn create_project(probe: &CommandProbe, script: &str) -> ProcessSpec {
    let directory = probe.get_path("project");
    fs::create_dir(&directory).unwrap();
    run_git(probe, "init -q -b main");
    run_git(probe, "commit -q --allow-empty -m initial");
    fs::write(directory.join("agent.sh"), format!("#!/bin/sh\n{script}")).unwrap();
    fs::set_permissions(directory.join("agent.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    let wrapper = [
        "sh",
        "-c",
        r#"cd "$0" && exec "$@""#,
        directory.to_str().unwrap(),
    ];
    ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .with_wrapper(wrapper)
        .env("COPSE_WORK_DIR", probe.get_path("runs"))
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
}

#[tokio::test]
async fn each_run_of_a_host_in_a_repository_ends_on_its_own_branch() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script =
        r#"touch "$1-$COPSE_RUN_ID"; git add . && git commit -qm first && touch last; echo ok"#;
    let address = deployment.get_gateway().address.to_string();
    let spec = create_project(&probe, script).args([
        "host",
        "--exec",
        "./agent.sh file",
        "--address",
        &address,
    ]);
    let run_ids = [
        api.start_run("job", "One").await,
        api.start_run("job", "Two").await,
    ];
    let _host = Process::spawn(&spec).unwrap();

    for run_id in run_ids {
        let branch = api.wait_until_done(&run_id).await.workspace.unwrap().branch;
        let expected = format!("file-{run_id}\nlast");
        let is_committed = async || {
            (run_git(&probe, &format!("ls-tree --name-only {branch}")) == expected).then_some(())
        };
        wait_until("the final commit", is_committed).await.unwrap();
    }
    assert_eq!(run_git(&probe, "status --porcelain"), "?? agent.sh");
}

#[tokio::test]
async fn copse_run_works_in_place_unless_it_is_given_a_worktree() {
    let probe = CommandProbe::new();
    let spec = create_project(&probe, "touch $COPSE_NODE_ID; echo ok").args([
        "run",
        "weekly",
        "Report",
        "--exec",
        "./agent.sh",
    ]);

    let mut process = Process::spawn(&spec.clone().args(["--workspace", "worktree"])).unwrap();
    assert!(
        process.wait_for_exit().await.unwrap().success(),
        "{process}"
    );
    let location = process
        .wait_for_output("The run's work is on branch ")
        .await
        .unwrap();
    let (branch, _) = location.split_once(',').unwrap();
    assert_eq!(
        run_git(&probe, &format!("log -1 --format=%s {branch}")),
        "Report"
    );
    assert!(!probe.get_path("project/writer").exists());

    let mut process = Process::spawn(&spec).unwrap();
    assert!(
        process.wait_for_exit().await.unwrap().success(),
        "{process}"
    );
    assert!(probe.get_path("project/writer").exists());
}

#[tokio::test]
async fn a_killed_hosts_processes_die_and_its_run_continues_only_in_its_workspace() {
    for signal in [Signal::KILL, Signal::HUP] {
        let (deployment, api, probe) = set_up_deployment().await;
        let script = format!("echo half >draft; {ESCAPING_SCRIPT}");
        let mut host =
            probe.spawn_host_with_flags(&deployment, &script, &["--heartbeat-timeout", "3600"]);
        let run_id = api.start_run("job", "Do it").await;
        probe.wait_for_line("started").await;

        host.send_signal(signal).unwrap();
        probe.wait_for_process_exit().await;
        host.wait_for_exit().await.unwrap();
        let host_id = api.get_run(&run_id).await.nodes[0].host_id.clone();
        let request = copse_proto::v1::LeaveRequest { host_id };
        api.get_host_client().leave(request).await.unwrap();
        api.wait_until_failed(&run_id).await;

        let other_probe = CommandProbe::new();
        let _other_host = other_probe.spawn_host(&deployment, "echo other");
        let response = api
            .get_workflow_client()
            .retry_run(RetryRunRequest {
                run: run_id,
                budget: None,
            })
            .await;
        let retry_id = response.unwrap().into_inner().run.unwrap().id;
        let get_wait = async || api.get_run(&retry_id).await.nodes[0].wait.clone();
        let wait = wait_until("the wait for the workspace", get_wait)
            .await
            .unwrap();
        assert_eq!(wait.cause(), WaitCause::Workspace);

        let _restarted_host = probe.spawn_host(&deployment, "cat draft");
        assert_eq!(
            api.wait_until_done(&retry_id).await.nodes[0].outputs["out"],
            "half"
        );
    }
}

#[tokio::test]
async fn a_retry_whose_files_were_deleted_fails() {
    let (deployment, api, probe) = set_up_deployment().await;
    let mut host = probe.spawn_host(&deployment, "touch draft; exit 1");
    let run_id = api.start_run("job", "Do it").await;
    host.wait_for_output("released").await.unwrap();
    fs::remove_dir_all(probe.get_run_directory(&run_id)).unwrap();

    let response = api
        .get_workflow_client()
        .retry_run(RetryRunRequest {
            run: run_id,
            budget: None,
        })
        .await;
    let retry_id = response.unwrap().into_inner().run.unwrap().id;
    assert_eq!(
        api.wait_until_failed(&retry_id).await.code(),
        FailureCode::WorkspaceLost
    );
}

#[tokio::test]
async fn a_stop_gives_processes_in_other_sessions_the_grace_period_and_then_kills_them() {
    let (deployment, api, probe) = set_up_deployment().await;
    let _host = probe.spawn_host(&deployment, ESCAPING_SCRIPT);
    let run = api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;

    api.get_workflow_client()
        .stop_run(StopRunRequest { run })
        .await
        .unwrap();
    probe.wait_for_process_exit().await;
    assert!(probe.read_journal().contains(&"cleaned".into()));
}

#[tokio::test]
async fn a_daemon_outlives_a_successful_command() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script = r#"
        setsid sh -c 'touch "$STAGE/gate-daemon"
            while [ -d "$STAGE" ] && [ ! -e "$STAGE/gate-end" ]; do sleep 0.02; done
            echo alive >>"$STAGE/journal"' >/dev/null 2>&1 &
        wait_at_gate daemon; echo ok"#;
    let _host = probe.spawn_host(&deployment, script);
    api.wait_until_done(&api.start_run("job", "Do it").await)
        .await;

    probe.open_gate("end");
    probe.wait_for_line("alive").await;
}
